"""Plain values that every layer passes. Workers import them too, so they need only Python 3.10."""
