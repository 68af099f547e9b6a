"""Runs a case's calls on one side, and records what each did."""
