"""Runs inside a user's program, and records what that compiles. It checks nothing there."""
