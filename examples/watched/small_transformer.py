"""A language model of four layers and 0.8 million parameters, with dropout, for 1,000 steps.

python small_transformer.py [BACKEND [STEPS]]
"""

import sys

import torch
from torch import nn
from torch.nn import functional

WORDS, LENGTH, WIDTH, HEADS = 65, 64, 128, 4


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.merge = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Dropout(0.1))
        layers = nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        self.mix = nn.Sequential(nn.LayerNorm(WIDTH), *layers, nn.Dropout(0.1))

    def forward(self, x):
        query, key, value = self.attend(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        heads = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.merge(heads.transpose(1, 2).flatten(2))
        return x + self.mix(x)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(4)))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS))

    def forward(self, tokens):
        logits = self.head(self.blocks(self.words(tokens[:, :-1]) + self.places.weight))
        return functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


torch.manual_seed(0)
model = torch.compile(Model(), backend=sys.argv[1] if sys.argv[1:] else "inductor")
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
text = torch.randint(WORDS, (4096,)).unfold(0, LENGTH + 1, 1)
for step in range(int(sys.argv[2]) if sys.argv[2:] else 1000):
    loss = model(text[torch.randint(len(text), (12,))])
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 100 == 0:
        print(f"loss {step}: {loss.item()!r}")
