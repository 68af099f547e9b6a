"""With grad off, TransformerEncoder packs its input by the mask and gives zeros for the padding."""

import torch

layer = torch.nn.TransformerEncoderLayer(8, 2, dim_feedforward=16, batch_first=True)
fn = torch.nn.TransformerEncoder(layer, num_layers=1).eval()


def make_inputs():
    padding = torch.tensor([[False, False, False, False], [False, False, True, True]])
    return {"src": torch.randn(2, 4, 8), "src_key_padding_mask": padding}
