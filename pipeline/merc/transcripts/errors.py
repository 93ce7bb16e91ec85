"""Errors of the transcript readers."""

from merc.errors import UserError


class NotATranscriptError(UserError):
    """The file may not be a transcript at all, so the search for a sidecar skips it."""
