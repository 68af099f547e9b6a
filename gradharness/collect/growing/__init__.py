"""Grows programs from torch's table of operators, by running each step eagerly.

These modules import torch, so only the process that `collect/grown.py` starts imports them.
"""
