"""From mismatches to findings. docs/development.md follows one mismatch through these files."""
