import torch

def fn(x):
    with torch.no_grad():
        return x.t()

for name, f in [("eager", fn), ("compiled", torch.compile(fn))]:
    x = torch.ones(1, 2, requires_grad=True)
    f(x).sum().backward()
    print(name, x.grad)
