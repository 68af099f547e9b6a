import torch

class Reverse(torch.nn.Module):
    def forward(self, x):
        y = x * 2
        if y.requires_grad:
            y.register_hook(lambda gradient: -gradient)
        return y + 1

model, example = Reverse(), torch.ones(2, requires_grad=True)
for name, f in [("eager", model), ("exported", torch.export.export(model, (example,)).module())]:
    x = torch.ones(2, requires_grad=True)
    f(x).sum().backward()
    print(name, x.grad)
