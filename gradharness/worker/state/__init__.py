"""Reads, copies and restores tensors, modules and torch's modes.

Nothing here knows of a case, a runner or the order of calls, so `watch` can use all of it.
"""
