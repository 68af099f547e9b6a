"""The edits of the benchmark `regressions`, on a made-up torch."""

import importlib

COMPILER = """\
def run(x, other):
    if (x.requires_grad
            and other.requires_grad):
        x.requires_grad_(
            False)
    with x.no_grad():  # é
        mode = "é", x.is_grad_enabled()
    node = x.grad_fn
    return x.new(requires_grad=x.requires_grad)
"""


def test_each_edit_changes_one_place_of_a_copy(tmp_path, pytestconfig, monkeypatch):
    monkeypatch.syspath_prepend(pytestconfig.rootpath)
    edits, marks = (importlib.import_module(f"benchmarks.{name}") for name in ("edits", "marks"))
    (file := tmp_path / "torch" / "_dynamo" / "part.py").parent.mkdir(parents=True)
    file.write_text(COMPILER, encoding="utf-8")
    copy, changed = edits.Copy(tmp_path / "torch", tmp_path / "copy"), []
    copied = copy.folder / "torch" / "_dynamo" / "part.py"
    for edit in edits.every_edit(marks.grad_state_lines(tmp_path / "torch")):
        with copy.edited(edit):
            compile(text := copied.read_text(encoding="utf-8"), copied, "exec")
        pairs = zip(COMPILER.split("\n"), text.split("\n"), strict=True)
        changed.append([new.strip() for old, new in pairs if new != old])
    assert changed == [
        ["if ((not (x.requires_grad", "and other.requires_grad))):"],
        ["(None", ")"],
        ["with (__import__('contextlib').nullcontext()):  # é"],
        ['mode = "é", (not (x.is_grad_enabled()))'],
        ["return x.new(requires_grad=(not (x.requires_grad)))"],
    ]
    assert file.read_text(encoding="utf-8") == copied.read_text(encoding="utf-8") == COMPILER
