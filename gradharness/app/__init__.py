"""One file for each command, and the warm session behind `check` and the pytest plugin."""
