"""Turns mismatches into findings: shrinking, grouping, known differences and baselines."""
