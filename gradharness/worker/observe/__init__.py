"""Makes a case's calls, eagerly or compiled, and records what each did."""
