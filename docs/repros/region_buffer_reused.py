import torch

@torch.compiler.nested_compile_region
def layer(v):
    return v.sin()

def fn(x):
    hidden = layer(layer(x * 2))
    return hidden, hidden + x

for name, f in [("eager", fn), ("compiled", torch.compile(fn))]:
    x = torch.tensor([0.1, 0.2], requires_grad=True)
    f(x)[1].sum().backward()
    print(name, x.grad)
