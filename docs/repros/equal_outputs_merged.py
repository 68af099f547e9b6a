import torch

def fn(x):
    return torch.layer_norm(x, (2,)), torch.layer_norm(x, (2,))

for name, f in [("eager", fn), ("compiled", torch.compile(fn, backend="aot_eager"))]:
    first, second = f(torch.tensor([0.0, 1.0], requires_grad=True))
    first.detach().zero_()
    print(name, second.detach())
