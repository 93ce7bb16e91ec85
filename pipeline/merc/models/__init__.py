"""Emotion classifiers that map a batch of feature vectors to logits and auxiliary losses."""
