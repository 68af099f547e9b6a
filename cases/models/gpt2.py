"""A GPT-2 with its loss. The output layer shares the embedding's weight, and dropout is on."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel

config = GPT2Config(
    vocab_size=32, n_positions=8, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
)
fn = GPT2LMHeadModel(config)


def make_inputs():
    tokens = torch.randint(32, (2, 6))
    return {"input_ids": tokens, "labels": tokens.clone(), "use_cache": False}
