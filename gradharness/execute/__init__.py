"""Runs cases in worker processes, and records every result as it arrives."""
