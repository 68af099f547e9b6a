"""Makes a Python environment whose torch has a regression: dynamo ignores `no_grad`.

It stands in for a new build of torch. All files but one are links to the installed torch's.
"""

import importlib.util
import site
import sys
import venv
from pathlib import Path

EDITED = Path("_dynamo/variables/ctx_manager.py")

folder = Path(sys.argv[1])
venv.create(folder, symlinks=True)
(packages,) = folder.glob("lib/python*/site-packages")
(packages / "installed.pth").write_text("\n".join(site.getsitepackages()))

installed, copy = Path(importlib.util.find_spec("torch").origin).parent, packages / "torch"
for parent in reversed(EDITED.parents):
    (copy / parent).mkdir()
    for file in (installed / parent).iterdir():
        name = parent / file.name
        if name != EDITED and name not in EDITED.parents and file.name != "__pycache__":
            (copy / name).symlink_to(file)

before, name, after = (installed / EDITED).read_text().partition("class GradModeVariable")
broken = after.replace("target_values=[target_value]", "target_values=[True]", 1)
(copy / EDITED).write_text(before + name + broken)
print(f"Made {folder / 'bin' / 'python'}")
