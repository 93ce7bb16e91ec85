"""Runs the extractors over a corpus, and writes its extract directory."""
