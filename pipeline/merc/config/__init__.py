"""Convert params.yaml and `key=value` overrides to typed settings."""
