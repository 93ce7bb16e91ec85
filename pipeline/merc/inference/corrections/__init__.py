"""A recording's corrections: one append-only record, and the documents that edit it."""
