"""AOTInductor: exported, compiled and packaged, and loaded again."""

import inspect
import os
import tempfile
from collections.abc import Callable
from typing import Any

import torch

# Private only by name, in 2.6 and later: the manual gives these as AOTInductor's interface.
import torch._inductor
import torch._inductor.package.package
from torch.export import ExportedProgram
from torch.utils._pytree import tree_map_only

from gradharness.worker.runners.base import Unavailable
from gradharness.worker.runners.export import Export
from gradharness.worker.runners.tuning import skip_bookkeeping

# Inductor writes a constant of up to this many elements into the code, and never reads it again.
_INLINED = 8


class AotInductor(Export):
    may_be_inductor = True

    def __init__(self) -> None:
        # One build serves both modes with grad off, as one package does where it is deployed.
        super().__init__("once")
        model = getattr(torch._inductor.package.package, "AOTICompiledModel", None)
        if model is None or not hasattr(torch._inductor, "aoti_compile_and_package"):
            raise Unavailable(f"torch {torch.__version__} has no AOTInductor")
        if "user_managed" not in inspect.signature(model.load_constants).parameters:
            raise Unavailable(
                f"in torch {torch.__version__} a package cannot be given the model's own tensors, "
                "so its state cannot be compared"
            )
        skip_bookkeeping()

    def finish(self, program: ExportedProgram) -> Callable[..., Any]:
        built_for = _signature(program.example_inputs[0])
        with tempfile.TemporaryDirectory(prefix="gradharness-") as folder:
            path = os.path.join(folder, "model.pt2")
            torch._inductor.aoti_compile_and_package(program, package_path=path)
            model = torch._inductor.aoti_load_package(path)
        # The package has copies, while make_inputs and the comparison see the originals.
        tensors = program.state_dict | program.constants
        own = {name: tensors[name] for name in model.get_constant_fqns() if name in tensors}
        model.load_constants(own, check_full_update=False, user_managed=True)
        small = [t for t in tensors.values() if torch.is_tensor(t) and t.numel() <= _INLINED]
        last = _values(small)

        def call(*inputs: Any) -> Any:
            nonlocal last
            # A package checks nothing, and reads past the end of an input that is too small.
            if _signature(inputs) != built_for:
                raise NotImplementedError("a traced graph is specialised to its inputs")
            if _values(small) != last:
                raise NotImplementedError("a traced graph is specialised to its smallest weights")
            output = model(*inputs)
            last = _values(small)
            return output

        return call


def _signature(inputs: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda t: (t.dtype, t.device, t.shape, t.stride()), inputs)


def _values(tensors: list[Any]) -> str:
    """As text, in which NaN equals itself."""
    return str([tensor.tolist() for tensor in tensors])
