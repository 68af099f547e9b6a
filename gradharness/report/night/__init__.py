"""What a night's runs show that the last night's did not.

The gate runs fixed suites against a baseline, and the hunt runs what no baseline covers.
"""
