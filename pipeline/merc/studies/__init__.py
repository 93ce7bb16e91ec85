"""Ablations, sweeps and hyperparameter searches."""
