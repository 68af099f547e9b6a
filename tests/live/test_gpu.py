"""What `check` takes from a caller that has GPUs. They are made up, so none is needed."""

from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from gradharness.core.errors import InputError
from gradharness.live import pack, settings, unpack
from gradharness.worker.state.walk import Place


def on(*devices):
    tensors = {Place(f"w{at}", ""): torch.device(name) for at, name in enumerate(devices)}
    return SimpleNamespace(tensors={p: SimpleNamespace(device=d) for p, d in tensors.items()})


def test_any_one_gpu_will_do():
    assert [pack._gpu(on("cpu", name, name)) for name in ("cpu", "cuda:0", "cuda:3")] == [
        None,
        0,
        3,
    ]
    with pytest.raises(InputError, match="w2 is on cuda:0, and another tensor on cuda:1"):
        pack._gpu(on("cuda:1", "cpu", "cuda:0"))


@pytest.mark.parametrize(("gpus", "chosen"), [(4, [mock.call(3)]), (1, [])])
def test_tensors_go_back_to_their_gpu_where_there_is_one(monkeypatch, gpus, chosen):
    monkeypatch.setattr(torch, "cuda", mock.Mock(device_count=lambda: gpus))
    assert unpack._resizable(SimpleNamespace(cuda=lambda: "moved"), "cuda:3") == "moved"
    assert torch.cuda.set_device.mock_calls == chosen


@pytest.mark.parametrize("kernel", [SDPBackend.MATH, SDPBackend.CUDNN_ATTENTION])
def test_the_choice_of_attention_kernels_is_carried(kernel):
    def enabled():
        names = (name for name in dir(torch.backends.cuda) if name.endswith("_sdp_enabled"))
        return {name: getattr(torch.backends.cuda, name)() for name in names}

    with sdpa_kernel(kernel):
        wanted, switches = enabled(), settings.in_force().switches
    with sdpa_kernel(torch.nn.attention._cur_sdpa_kernel_backends()):
        for switch, keywords in switches:
            switch(**keywords)
        assert enabled() == wanted


def test_how_products_of_16_bits_are_summed_is_carried():
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    try:
        config = settings.in_force().config
    finally:
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = True
    assert config["torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction"] is False
