"""Builds the synthetic demo corpus in data/demo."""
