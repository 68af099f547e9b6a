import torch

def fn(x, weight):
    with torch.enable_grad():
        return x.mul_(weight)

for name, f in [("eager", fn), ("compiled", torch.compile(fn))]:
    weight = torch.ones(2, requires_grad=True)
    with torch.no_grad():
        out = f(torch.ones(2), weight)
    print(name, out.requires_grad)
