import torch

def fn(x):
    frozen = torch.no_grad()
    torch._dynamo.graph_break()
    with frozen:
        target = x * 2
    return x - target

for name, f in [("eager", fn), ("compiled", torch.compile(fn))]:
    output = f(torch.ones(2, requires_grad=True))
    print(name, "tracked:", output.requires_grad, "grad mode:", torch.is_grad_enabled())
