import torch

def fn(x):
    y = x.view(-1)
    y.register_hook(lambda gradient: gradient.clamp(-1, 1))
    return y

for name, f in [("eager", fn), ("compiled", torch.compile(fn))]:
    x = torch.ones(1, 2, requires_grad=True)
    (f(x) * 100).sum().backward()
    print(name, x.grad)
