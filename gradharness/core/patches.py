"""What has to be patched for a compiler to run on a torch that it was not made for.

A runner applies a patch only where torch lacks the feature, and then lists its name in `shims`.
"""

from dataclasses import dataclass

# Thunder 0.2.6 looks these up as it is imported, and torch 2.13 has removed named tensors.
NAMED_TENSOR_METHODS = ("align_as", "align_to", "rename", "refine_names", "has_names")


@dataclass(frozen=True)
class Patch:
    # As the report gives it, and the lines by which a repro does the same.
    name: str
    lines: str


NAMED_TENSORS = Patch(
    f"placeholders for Tensor.{', '.join(NAMED_TENSOR_METHODS)} while Thunder is imported",
    f"""\
for name in {{"{'", "'.join(NAMED_TENSOR_METHODS)}"}} - set(dir(torch.Tensor)):
    setattr(torch.Tensor, name, type(name, (), {{}}))  # Thunder looks up these removed methods""",
)
PYTHON_APPLY = Patch(
    "torch.autograd.Function.apply wrapped in a Python classmethod, which Thunder needs",
    """\
def apply(cls, *args, **kwargs):  # Thunder needs a Python method
    return super(torch.autograd.Function, cls).apply(*args, **kwargs)


torch.autograd.Function.apply = classmethod(apply)""",
)
EAGER_GRAPH_MODULES = Patch(
    "torch._dynamo.config.use_lazy_graph_module = False",
    "torch._dynamo.config.use_lazy_graph_module = False  # Thunder cannot split a lazy one",
)
PRIVATE_SCRIPT = "torch.jit._script.script in place of torch.jit.script, which is no longer public"
PRIVATE_TRACE = "torch.jit._trace.trace in place of torch.jit.trace, which is no longer public"
