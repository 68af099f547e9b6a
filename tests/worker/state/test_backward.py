import tempfile

import torch
from torch.utils.checkpoint import checkpoint

from gradharness.worker.state.backward import backward, gradients_taken, roots
from gradharness.worker.state.spill import Spill, release_pages
from gradharness.worker.state.walk import Place


def test_a_gradient_that_is_taken_early_is_whole_under_each_of_its_names():
    layer = torch.nn.Linear(300, 300)
    x = torch.ones(300, requires_grad=True)

    def differentiate():
        checkpoint(layer, layer(x), use_reentrant=True).sum().backward()

    differentiate()
    expected, layer.weight.grad, taken = layer.weight.grad, None, {}
    tensors = {"one": layer.weight, "tied": layer.weight, "small": layer.bias}
    with tempfile.TemporaryFile() as file:
        places = {Place(name, name): tensor for name, tensor in tensors.items()}
        with gradients_taken(places, Spill(file.fileno()), taken):
            differentiate()
        assert layer.weight.grad is None
        assert taken.keys() == {"one", "tied"}
        loaded = taken["tied"].data
        release_pages()
        torch.testing.assert_close(loaded, expected)


def test_a_view_made_with_grad_off_does_not_stop_the_other_outputs_backward():
    x = torch.ones(2, 2, requires_grad=True)
    with torch.no_grad():
        view = x.t()
    backward(roots([(Place("a", "a"), view), (Place("b", "b"), x * 2)], strided=True))
    assert x.grad.min() < 0 < x.grad.max()
