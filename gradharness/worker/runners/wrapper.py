"""What the tracers share: a module around `fn`, and the refusal of a model that has changed."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

# Private, in 2.6 and later: torch has no public pytree module before 2.7.
from torch.utils._pytree import tree_map

from gradharness.worker.runners.base import Refusal, Subject

SPECIALISED = Refusal(r"^NotImplementedError: a traced graph is specialised", ("build", "call"))


def wrap(subject: Subject, call: Callable[..., Any], substitute: bool = False) -> torch.nn.Module:
    """A module whose forward is `call`, and which has all that `fn` reaches registered.

    A tracer would otherwise bake those tensors in as constants, cut off from their gradients.
    `substitute` is for a tracer that only swaps the module's attributes, which `fn` does not read.
    """
    loose: dict[int, str] = {}

    class Wrapper(torch.nn.Module):
        def forward(self, *inputs: Any) -> Any:
            if not (substitute and loose):
                return call(*inputs)
            with _Substitute({key: getattr(self, name) for key, name in loose.items()}):
                return call(*inputs)

    wrapper = Wrapper()
    for index, value in enumerate(subject.state.outermost().values()):
        name = f"watched_{index}"
        if isinstance(value, torch.Tensor):
            loose[id(value)] = name
        if isinstance(value, torch.nn.Module | torch.nn.Parameter):
            setattr(wrapper, name, value)
        else:
            wrapper.register_buffer(name, value)
    return wrapper


def in_same_training_mode(subject: Subject, call: Callable[..., Any]) -> Callable[..., Any]:
    """A traced graph has no `train()` or `eval()`, so it is not held to a model that used them."""
    modules = list(subject.state.modules.values())
    built = [module.training for module in modules]

    def checked(*args: Any, **kwargs: Any) -> Any:
        if [module.training for module in modules] != built:
            raise NotImplementedError("a traced graph is specialised to train or eval mode")
        return call(*args, **kwargs)

    return checked


def stand_in(tensor: torch.Tensor) -> torch.Tensor:
    """A copy for a call that must leave no mark on the real inputs."""
    with torch.inference_mode(tensor.is_inference()):
        copy = tensor.detach().clone().requires_grad_(tensor.requires_grad)
        return copy if tensor.is_leaf else copy.clone()


class _Substitute(TorchFunctionMode):
    """Hands every operator the traced stand-in of a tensor in place of the tensor."""

    def __init__(self, stand_ins: dict[int, torch.Tensor]) -> None:
        super().__init__()
        self._stand_ins = stand_ins

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = tree_map(lambda v: self._stand_ins.get(id(v), v), (args, kwargs or {}))
        return func(*args, **kwargs)
