"""A worker's life: its start, its requests, and the processes in which a case runs."""
