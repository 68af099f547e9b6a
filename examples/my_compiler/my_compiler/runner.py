"""A compiler with its own front end, as a runner."""

import torch

from gradharness.worker.runners import Compiled, Refusal, Runner


class SymbolicTrace(Runner):
    one_build_per_mode = True
    refusals = (Refusal(r"^TraceError: "),)

    def build(self, subject):
        return Compiled.whole(torch.fx.symbolic_trace(subject.fn))
