"""Grows the programs of `--fuzz` from torch's tables, by running each new statement eagerly."""
