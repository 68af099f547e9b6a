"""Programs with contexts in every position: the tree, its printer, and the ways to pick trees."""

SUITES = ("smoke", "standard", "deep", "models", "reported", "operators", "known", "gpu")
