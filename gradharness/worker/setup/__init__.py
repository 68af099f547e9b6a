"""Loads a case, and sets up torch and its compilers around it. Nothing here makes a call."""
