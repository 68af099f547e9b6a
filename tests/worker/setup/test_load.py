import pytest

from gradharness.worker.setup.load import LoadedCase


@pytest.mark.parametrize(
    ("parameter", "given"),
    [
        ("n", 3),
        ("n=0", 3),
        ("n=None", 3),
        ("call=1", 3),
        ("step=1", 3),
        ("batch_index=1", 3),
        ("batch=8", 8),
        ("steps=5", 5),
        ("training=False", False),
    ],
)
def test_make_inputs_is_given_the_index_only_if_it_asks(user_case, parameter, given):
    source = f"fn = abs\ndef make_inputs({parameter}): return ({parameter.partition('=')[0]},)"
    assert LoadedCase(user_case("case", source), "cpu").inputs(3).args == (given,)
