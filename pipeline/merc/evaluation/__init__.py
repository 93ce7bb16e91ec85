"""Scores trained models: metrics, significance tests and checks for data leakage."""
