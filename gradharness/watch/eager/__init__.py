"""Runs a function eagerly on copies, in such a way that the program around it cannot tell."""
