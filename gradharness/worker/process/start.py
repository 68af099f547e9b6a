"""Run as a script by any Python with torch, whether or not gradharness is installed in it."""

import gc
import importlib
import importlib.util
import os
import sys
from pathlib import Path


def start(module: str, *arguments: str) -> None:
    here = Path(__file__).resolve().parent
    # This folder's modules must not shadow a case's imports. Nor may the folder above the package
    # go on the path: it can be a site-packages that holds another torch.
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    _keep_bytecode()
    # Importing torch makes no garbage, and looking for some takes a tenth of the time.
    gc.disable()
    spec = importlib.util.spec_from_file_location("gradharness", here.parents[1] / "__init__.py")
    assert spec is not None
    assert spec.loader is not None
    sys.modules["gradharness"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    main = importlib.import_module(f"gradharness.worker.process.{module}").main
    gc.freeze()
    gc.enable()
    main(*arguments)


def _keep_bytecode() -> None:
    """A torch that was installed without bytecode takes three times as long to import, in every
    new interpreter. Workers leave none in the user's folders, so they keep it in their own.
    """
    torch, scratch = importlib.util.find_spec("torch"), os.environ.get("GRADHARNESS_SCRATCH")
    if torch and torch.origin and scratch:
        # A file that a plain `import torch` would not have compiled.
        source = Path(torch.origin).parent / "_inductor" / "lowering.py"
        if not os.path.exists(importlib.util.cache_from_source(str(source))):
            os.environ["PYTHONPYCACHEPREFIX"] = sys.pycache_prefix = os.path.join(
                scratch, "bytecode"
            )
            os.environ["PYTHONDONTWRITEBYTECODE"], sys.dont_write_bytecode = "", False


if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036 - --python can name any interpreter
        sys.exit("a worker needs Python 3.10 or later, and this is " + sys.version.split()[0])
    start(*sys.argv[1:])
