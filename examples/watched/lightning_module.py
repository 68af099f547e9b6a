"""A compiled Lightning module, with validation and logging.

python lightning_module.py [BACKEND]
"""

import sys

import lightning
import torch
from torch import nn


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.out = nn.Linear(16, 16), nn.Linear(16, 4)

    def forward(self, x):
        x = self.hidden(x)
        x = torch.tanh(x)
        return self.out(x)


class Classifier(lightning.LightningModule):
    def __init__(self, rate):
        super().__init__()
        self.save_hyperparameters()
        self.body, self.head = nn.Sequential(nn.Linear(8, 16), nn.Dropout(0.1)), Head()

    def forward(self, x):
        return self.head(self.body(x))

    def training_step(self, batch, index):
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch, index):
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def on_train_batch_end(self, outputs, batch, index):
        self.log("loss", outputs["loss"])
        print(f"loss {self.global_step}: {outputs['loss'].item()!r}")

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.rate)


if __name__ == "__main__":
    lightning.seed_everything(0)
    data = torch.utils.data.TensorDataset(torch.randn(24, 8), torch.randint(4, (24,)))
    loader = torch.utils.data.DataLoader(data, batch_size=8, num_workers=1)
    model = torch.compile(Classifier(1e-2), backend=sys.argv[1] if sys.argv[1:] else "inductor")
    quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "logger": False}
    lightning.Trainer(max_epochs=2, accelerator="cpu", **quiet).fit(model, loader, loader)
