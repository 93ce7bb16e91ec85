"""Fingerprints of utterances, and checks for overlap between splits."""
