"""Judges a compiled observation against the eager one."""
