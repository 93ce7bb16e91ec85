"""Opens and decodes media files. No other package does."""
