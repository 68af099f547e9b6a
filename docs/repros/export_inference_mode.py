import torch

class Probe(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen, self.head = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)

    def forward(self, x):
        with torch.inference_mode():
            target = self.frozen(x)
        return self.head(x) - target

model, x = Probe(), torch.ones(1, 2)
for name, f in [("eager", model), ("exported", torch.export.export(model, (x,)).module())]:
    f(x).sum().backward()
    print(name, f.frozen.bias.grad)
