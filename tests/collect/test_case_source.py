import pytest

from gradharness.collect import case_source
from gradharness.collect.cases import read_case
from gradharness.core.case import FileCase

SOURCE = """\
import torch
@torch.no_grad
def fn(x):
    guard = torch.inference_mode(mode=False)
    with torch.enable_grad(), guard:
        torch.set_grad_enabled(False)
    with torch.inference_mode():
        return x.add_(1), torch.is_grad_enabled(), torch.is_inference_mode_enabled()
"""


def test_the_words_of_a_file():
    assert case_source.words(FileCase("case", SOURCE)) == {
        *("no_grad", "enable_grad", "inference_mode", "inference_mode_false"),
        *("set_grad_enabled_false", "decorator", "bare_call", "update", "probe"),
    }


def test_the_control_has_no_context_left():
    import torch

    namespace = {}
    exec(case_source.without_contexts(FileCase("case", SOURCE), 2).source, namespace)
    assert namespace["CALLS"] == ["grad", "grad"]
    assert namespace["fn"](torch.ones(1))[1:] == (True, False)


@pytest.mark.parametrize(
    ("layers", "hidden"),
    [("import torch, models", False), ("from torch import no_grad", True), ("import timm", True)],
)
def test_a_context_may_hide_in_what_a_file_imports(tmp_path, layers, hidden):
    (tmp_path / "models.py").write_text("import os\nfrom layers import block")
    (tmp_path / "layers.py").write_text(layers)
    (tmp_path / "case.py").write_text("import models")
    case = read_case(tmp_path / "case.py", "case")
    assert (case_source.without_contexts(case, 1) is None) == hidden


@pytest.mark.parametrize(
    "text",
    [
        "from torch import no_grad as off\ndef fn():\n  with off(): return mode()",
        "from torch import inference_mode as off\n@off()\ndef fn(): return mode()",
        "from torch import set_grad_enabled as grad\ndef fn():\n  with grad(False): return mode()",
        "off = torch.no_grad\nquiet = off\n@quiet\ndef fn(): return mode()",
        "import torch.autograd.grad_mode as modes\nfn = modes.no_grad()(mode)",
    ],
)
def test_a_context_is_seen_and_taken_away_under_any_name(text):
    case = FileCase("case", f"import torch\nmode = torch.is_grad_enabled\n{text}")
    assert case_source.words(case) & {"no_grad", "inference_mode", "set_grad_enabled_false"}
    assert case.load().fn() is False
    assert case_source.without_contexts(case, 1).load().fn() is True


@pytest.mark.parametrize(
    "text",
    [
        "MODES = {'frozen': torch.no_grad}",
        "from torch import no_grad as off\nMODES = [off]",
        "class Frozen(torch.no_grad): ...",
        "off = getattr(torch, 'no_grad')",
        "torch._C._set_grad_enabled(False)",
    ],
)
def test_there_is_no_control_while_a_context_may_be_left(text):
    case = FileCase("case", f"import torch\n{text}")
    assert case_source.without_contexts(case, 1) is None
