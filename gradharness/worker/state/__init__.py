"""Reads, copies and restores what a call can change: tensors, modules and torch's modes."""

# Repros of a plugin's runner import it from here.
from gradharness.worker.state.watched import State

__all__ = ["State"]
