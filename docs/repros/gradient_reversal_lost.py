import torch

class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        return v
    @staticmethod
    def backward(ctx, gradient):
        return -gradient

def fn(x):
    features = x * 2
    return features, Reverse.apply(features)

for name, f in [("eager", fn), ("compiled", torch.compile(fn))]:
    x = torch.ones(2, requires_grad=True)
    f(x)[1].sum().backward()
    print(name, x.grad)
