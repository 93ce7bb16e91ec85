"""The stored formats: feature tables and their cache, bundles and encoders."""
