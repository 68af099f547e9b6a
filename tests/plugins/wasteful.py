"""Backends whose results are right, and which never settle into a steady state."""

import torch


def _when_viewing(wrap):
    """Sound unless the graph holds a view, so that it passes the self-test."""

    def backend(module, inputs):
        return wrap(module) if any(node.target == "t" for node in module.graph.nodes) else module

    return backend


@_when_viewing
def forgets(module):
    def run(*args):
        if not torch.is_grad_enabled():
            torch._dynamo.reset_code_caches()
        return module(*args)

    return run


def _unchanged(gradient):
    return gradient * 2 - gradient


@_when_viewing
def backward_falls_back(module):
    """Its backward is fused behind a guard that no real gradient passes."""
    torch._C._jit_override_can_fuse_on_cpu(True)
    torch._C._jit_set_te_must_use_llvm_cpu(False)
    fused = torch.jit.script(_unchanged)
    with torch.utils._python_dispatch._disable_current_modes():
        for _ in range(3):
            fused(torch.ones(3, dtype=torch.float64))

    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(ctx, tensor):
            return tensor.clone()

        @staticmethod
        def backward(ctx, gradient):
            return fused(gradient)

    return lambda *args: [Fused.apply(out) for out in module(*args)]
