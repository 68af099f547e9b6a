import torch

def window_sum(x, start):
    return x.narrow(0, start, 2).sum()

def fn(x, start):
    return torch.func.grad(window_sum)(x, start)

for name, f in [("eager", fn), ("compiled", torch.compile(fn))]:
    print(name, f(torch.ones(4), torch.tensor(1)))
