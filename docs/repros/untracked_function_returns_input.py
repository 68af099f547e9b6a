import torch

class Identity(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        return v
    @staticmethod
    def backward(ctx, gradient):
        return gradient

def fn(x):
    with torch.no_grad():
        target = Identity.apply(x)
    return x * target

for name, f in [("eager", fn), ("compiled", torch.compile(fn))]:
    f(x := torch.ones(2, requires_grad=True)).sum().backward()
    print(name, x.grad)
