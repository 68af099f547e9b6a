# gh-81b55cde35: trace: output of a no_grad block requires grad
# Seen with torch 2.13.0+cpu, python 3.11.7. Exits 1 while the fault is there; --eager compiles nothing.
import sys
import torch

CALLS = ["grad"]

def fn(x):
    with torch.no_grad():
        a = x * 2
    return a

def make_inputs():
    x = torch.tensor([[0.1, 0.2], [0.3, 0.4]], requires_grad=True)
    return (x,)

torch._C._jit_override_can_fuse_on_cpu(True)
torch._C._jit_set_te_must_use_llvm_cpu(False)

def compiler(fn, args):
    class Wrapper(torch.nn.Module):
        def forward(self, *inputs):  # the tracer takes only tensors as results
            return torch.utils._pytree.tree_map(lambda v: v if torch.is_tensor(v) else torch.tensor(bool(v)), fn(*inputs))
    wrapper = Wrapper()
    with torch.inference_mode(False):  # tracing is a real call, so it gets its own inputs
        examples = make_inputs()
    with torch.set_grad_enabled(torch.is_grad_enabled()):
        traced = torch.jit.trace(wrapper, examples, check_trace=False)
    return traced

def eager(fn, args):
    return fn

def observe(compiler):
    compiled = None
    for mode in CALLS:
        args = make_inputs()
        with torch.inference_mode(mode == "inference"), torch.set_grad_enabled(mode == "grad"):
            compiled = compiler(fn, args) if compiled is None else compiled
            output = compiled(*args)
    return output.requires_grad

expected = observe(eager)
actual = observe(eager if "--eager" in sys.argv else compiler)
print("requires_grad (output), in the last call", f"eager:    {expected}", f"compiled: {actual}", sep="\n")
sys.exit(int(actual != expected))
