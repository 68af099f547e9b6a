"""Prints a finding's witness as a script and a draft report, and runs the script to prove it."""
