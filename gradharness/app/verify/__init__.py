"""`gradharness verify`: shows that `run`, `check` and `watch` work on a device."""
