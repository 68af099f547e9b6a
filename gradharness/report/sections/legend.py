"""What the page's words mean, for someone who was sent it and has not read the docs."""

from gradharness.core.finding import Label, Severity, State
from gradharness.core.result import Status

TERMS = {
    "case": "A small program. It is run as it stands (eager) and compiled, and the two compared.",
    "runner": "A compiler with its options. Plain torch.compile is inductor.",
    "result": "One case on one runner.",
    "finding": "One fault, with all the results that it accounts for.",
    "witness": "The smallest case that shows a finding.",
    "repro": "The witness as a script that exits 1 while the fault is there.",
    "compiler at fault": "The lowest compiler that shows the fault: for inductor, maybe dynamo.",
    "folded": "Set aside with a reason, such as that it is reported already or is not silent.",
    "baseline": "The results of an earlier run that someone accepted.",
    "context": "A switch of grad mode, such as no_grad().",
    "first bad": "The oldest version with the fault, where an older one ran clean.",
    "already in": "The oldest version with the fault, where none older was seen clean.",
}

STATUSES = {
    Status.AGREE: "Compiled code ran, and nothing differs.",
    Status.MISMATCH: "Values, gradients, flags or state differ from eager's.",
    Status.ERROR: "Eager ran, and the compiler raised.",
    Status.CRASH: "The process died, and again when it was started afresh.",
    Status.TIMEOUT: "The process hung, and again when it was started afresh.",
    Status.INCONCLUSIVE: "Not compared: no fault could have shown in eager's numbers.",
    Status.NOT_COMPILED: "Not compared: no call ran compiled code.",
    Status.UNSUPPORTED: "Not compared: the compiler declined the case.",
    Status.FLAKY: "Not compared: it does not repeat, or eager disagrees with itself.",
    Status.UNAVAILABLE: "Not compared: the runner or device cannot work here.",
    Status.INVALID: "Not compared: the case file is broken.",
    Status.INTERNAL: "Not compared: gradharness itself failed.",
}

SEVERITIES = {
    Severity.CRITICAL: "A wrong value, gradient or update, with no error.",
    Severity.HIGH: "A wrong flag, shape, alias or version; a leaked mode; a broken process.",
    Severity.MEDIUM: "An error, a crash, a hang, a malformed graph or a stray inference tensor.",
    Severity.LOW: "A lost optimisation, or a difference that seldom breaks a program.",
}

STATES = {
    State.REGRESSION: "Worse than in the baseline, or back after its fix. The run exits 1.",
    State.NEW: "Not in the baseline. The run exits 1, unless it is intended and not in your code.",
    State.SPREADING: "The baseline accepts it on another version or device.",
    State.ACCEPTED: "In the baseline, and still there.",
    State.FIXED: "In the baseline, and its witness now agrees with eager.",
}

LABELS = {
    Label.UNKNOWN: "No known difference matches it.",
    Label.BUG: "A known difference, judged to be the compiler's fault.",
    Label.LIMITATION: "Upstream documents it, so it needs no report. It counts as a bug does.",
    Label.INTENDED: "The compiler means to differ here.",
}

MEANINGS = {
    str(word): meaning
    for words in (STATUSES, SEVERITIES, STATES, LABELS)
    for word, meaning in words.items()
}
