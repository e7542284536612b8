"""The `Journal` and what an operator does with it."""
