"""Reduction passes. Each only proposes: the reducer takes what is simpler and still fails."""
