"""The experiments on a user's code by which a finding is narrowed to a module and a line."""
