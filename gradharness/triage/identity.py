"""A finding's id. It comes from the witness alone, so every suite, seed and shard agrees on it."""

import hashlib
import json

from gradharness.core.result import Symptom
from gradharness.grammar import trigger
from gradharness.grammar.tree import operators
from gradharness.triage.witness import File, Witness

# Raise it with any change that gives an old fault another id. Baselines then rerun their witnesses.
ID_SCHEME = 6


def id_of(witness: Witness) -> str:
    runner, symptom = witness.target.runner, witness.symptom
    if isinstance(witness.code, File):
        return finding_id(runner, symptom, witness.case.id)
    if witness.origin:
        return finding_id(runner, symptom, witness.origin)
    names = sorted({operator.name for operator in operators(witness.code.body)})
    return finding_id(runner, symptom, trigger.of_program(witness.code), *names)


def finding_id(runner: str, symptom: Symptom, *cause: object) -> str:
    identity = json.dumps([runner, str(symptom), *cause])
    return "gh-" + hashlib.sha256(identity.encode()).hexdigest()[:10]
