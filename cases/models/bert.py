"""A BERT in eval mode, with an attention mask."""

import torch
from transformers import BertConfig, BertModel

config = BertConfig(
    vocab_size=32,
    hidden_size=16,
    intermediate_size=32,
    num_hidden_layers=1,
    num_attention_heads=2,
    max_position_embeddings=8,
)
fn = BertModel(config).eval()


def make_inputs():
    mask = torch.tensor([[1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 0, 0]])
    return {"input_ids": torch.randint(32, (2, 6)), "attention_mask": mask}
