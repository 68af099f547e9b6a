import torch

def fn(x):
    y = x.sin().t()
    return y, y.detach()

for name, f in [("eager", fn), ("compiled", torch.compile(fn))]:
    x = torch.tensor([[0.0, 0.5], [1.0, 1.5]], requires_grad=True)
    print(name, f(x)[1][0])
