"""The baselines that the two graph models are compared with."""
