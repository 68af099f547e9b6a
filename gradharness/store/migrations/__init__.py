"""Brings what earlier releases stored up to the present records. Nothing else knows of those."""
