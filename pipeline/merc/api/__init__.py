"""The public API that `import merc` exposes. The CLI calls the same functions."""
