"""Selects one channel or track of a file's audio, as a manifest's `audio_channel` names it."""

import re
from typing import NamedTuple

CHANNEL_ALIASES = {"a": "1", "left": "1", "l": "1", "b": "2", "right": "2", "r": "2"}
CHANNEL_NAME_PATTERN = re.compile(r"(?:(track)|channel)?\s*([1-9]\d?)(?:\.0)?")


class Channel(NamedTuple):
    """A selection of a file's audio.

    Attributes:
        track: The zero-based index of the audio stream, or None for the default stream.
        channel_index: The zero-based channel of that stream, or None for its mono downmix.
    """

    track: int | None = None
    channel_index: int | None = None

    @property
    def name(self) -> str | None:
        """The one-based name, such as "2" or "track 2". None for the default downmix."""
        if self.track is not None:
            return f"track {self.track + 1}"
        if self.channel_index is not None:
            return str(self.channel_index + 1)
        return None

    @staticmethod
    def from_name(name: str | None) -> "Channel":
        """Parse a name such as "left", "2" or "track 2". An empty name selects the downmix."""
        text = (name or "").strip().lower()
        if not text:
            return DOWNMIX
        match = CHANNEL_NAME_PATTERN.fullmatch(CHANNEL_ALIASES.get(text, text))
        if not match:
            raise ValueError("write left, right, a channel's number from 1, or `track 2`")
        index = int(match[2]) - 1
        return Channel(track=index) if match[1] else Channel(channel_index=index)


DOWNMIX = Channel()
