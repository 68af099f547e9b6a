"""Runs inside a user's program, and checks its compiled calls against eager as they happen.

`hooks` puts a `watcher` on each compiled object, whose `schedule` picks the calls. `calls` makes
each. Around one that is due, a `check` copies what it can reach, and afterwards compares it with a
`reference` run on the copies. `tape` brings in the program's own backward.
"""
