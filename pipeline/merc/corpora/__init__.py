"""The manifest, the corpus readers that produce it, and its splits."""
