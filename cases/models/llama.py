"""A Llama, whose rotary embedding is under no_grad. It returns its key-value cache."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

config = LlamaConfig(
    vocab_size=32,
    hidden_size=16,
    intermediate_size=32,
    num_hidden_layers=1,
    num_attention_heads=2,
    num_key_value_heads=1,
)
fn = LlamaForCausalLM(config)


def make_inputs():
    return {"input_ids": torch.randint(32, (2, 6)), "use_cache": True}
