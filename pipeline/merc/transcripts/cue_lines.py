"""The data types of a subtitle cue that is split into lines, without styling."""

import re
from dataclasses import dataclass

from merc.media.subtitles import Cue

# "Ann:" or "Ann (Sales):" at the start of a line. The groups are the name and its qualifier.
SPEAKER_PREFIX = re.compile(
    r"\[?([^\s:：(\[][^:：?!\[\]]{0,59}?)\]?(?: ?\(([^()]*)\))?(?::(?:\s+|$)|：\s*)"
)
OVERLONG_REFERENCE = re.compile(r"&#[0-9]{100,}+;?")


def replace_overlong_references(text: str) -> str:
    """Replace the numeric character references on which `html.unescape` raises ValueError."""
    return OVERLONG_REFERENCE.sub("\N{REPLACEMENT CHARACTER}", text)


@dataclass(frozen=True)
class CueLine:
    voice: str | None  # the speaker that a voice tag or the cue names
    dash: str  # the mark of a speaker change before the text, if any
    text: str


@dataclass(frozen=True)
class ParsedCue:
    cue: Cue
    lines: list[CueLine]
