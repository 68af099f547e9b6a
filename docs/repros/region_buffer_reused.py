import torch

@torch.compiler.nested_compile_region
def layer(v):
    return v.sin()

def fn(x):
    return layer(layer(x * 2)) + 1

for name, f in [("eager", fn), ("compiled", torch.compile(fn))]:
    x = torch.tensor([0.1, 0.2], requires_grad=True)
    f(x).sum().backward()
    print(name, x.grad)
