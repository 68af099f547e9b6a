"""The runner interface. A new compiler is one subclass of `Runner` and one entry point."""

from gradharness.worker.runners.base import Compiled, Refusal, Runner, Subject, load

__all__ = ["Compiled", "Refusal", "Runner", "Subject", "load"]
