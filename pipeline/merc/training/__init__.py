"""Datasets, the trainer and its checkpoints, stacking and fine-tuning."""
