"""What a compile was given, and what an input was marked with, reach the worker."""

import pytest
import torch

from gradharness.live import tensors
from gradharness.worker.state import compiled


@pytest.mark.parametrize("fullgraph", [False, True])
@pytest.mark.parametrize(
    "given",
    [
        {"backend": "eager", "options": {"guard_filter_fn": list}},
        {"backend": "inductor", "options": {"guard_filter_fn": list, "max_autotune": True}},
        {"backend": "eager", "recompile_limit": 3, "isolate_recompiles": True},
    ],
)
def test_the_keywords_of_a_compile_are_read_back(given, fullgraph):
    given = given | {"fullgraph": True} if fullgraph else given
    assert compiled.keywords_of(compiled.context_of(compiled.compile_with(abs, given))) == given


def test_a_non_leaf_stays_marked_as_dynamic():
    torch._dynamo.mark_dynamic(marked := torch.ones(3, 2, requires_grad=True) * 2, 0)
    assert vars(tensors.copied(marked, [])) == vars(marked) != {}
