"""Atomic writes, hashing, output ownership, the model hub and tabular readers."""
