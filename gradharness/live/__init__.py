"""Carries live objects from the caller of `check` to a worker. Both ends import torch."""
