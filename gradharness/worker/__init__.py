"""Where torch lives. Needs only the standard library and torch, and runs in its own processes."""
