"""Files, suites and fuzzed programs become cases. Nothing is run."""
