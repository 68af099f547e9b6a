"""A refusal is what a compiler says that it cannot do, and never covers what it got wrong."""

import pytest


@pytest.mark.parametrize(
    ("runner", "body", "status"),
    [
        ("dynamo+fullgraph", "print(x) or x.cos()", "unsupported"),
        # Dynamo takes the contiguous tensor for another object, and so believes in a KeyError.
        ("dynamo+fullgraph", "{id(x): x + 1}[id(x.contiguous())]", "error"),
        ("export", "torch.from_numpy(x.detach().numpy() + 1)", "unsupported"),
    ],
)
def test_what_a_real_compiler_raises(evaluate, runner, body, status):
    outcome = evaluate(f"CALLS = ['grad']\ndef fn(x): return {body}", runner)
    assert outcome.status == status, outcome.detail


@pytest.mark.parametrize(
    ("fault", "status"), [("refusing", "unsupported"), ("misusing_a_kernel", "error")]
)
def test_what_a_backend_raises(with_fault, fault, status):
    assert with_fault("CALLS = ['grad']\ndef fn(x): return x.sin()", fault).status == status
