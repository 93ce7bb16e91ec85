"""Audio feature extractors."""
