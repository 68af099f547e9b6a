"""The reference. As a runner it is the control, which must always agree."""

from gradharness.worker.runners.base import Compiled, Runner, Subject


class Eager(Runner):
    def build(self, subject: Subject) -> Compiled:
        return Compiled.whole(subject.fn)
