"""Runs inside a user's program, and checks its compiled calls against eager as they happen.

`hooks` puts a `watcher` on each compiled object, whose `schedule` picks the calls. For each of those
a `check` copies what the call can reach, lets the program make it, and compares it with a
`reference` run on the copies. `tape` brings in the program's own backward.
"""
