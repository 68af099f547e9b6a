import torch

class Distil(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.teacher, self.student = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)

    def forward(self, x):
        with torch.autocast("cpu"):
            with torch.no_grad():
                target = self.teacher(x)
            return self.student(x) - target

model, x = Distil(), torch.ones(1, 2)
for name, f in [("eager", model), ("exported", torch.export.export(model, (x,)).module())]:
    f(x).sum().backward()
    print(name, f.teacher.bias.grad)
