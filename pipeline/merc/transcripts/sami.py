"""Reads SAMI, in which a caption lasts until the next SYNC. pysubs2 guesses the ends instead."""

import re
from collections import Counter
from dataclasses import dataclass, field
from html.parser import HTMLParser
from itertools import pairwise
from pathlib import Path

from merc.io.tabular import Row
from merc.media.subtitles import Cue
from merc.settings import Seconds
from merc.transcripts.cue_lines import replace_overlong_references
from merc.transcripts.subtitles import convert_valid_cues, estimate_duration
from merc.transcripts.turns import Transcript, collapse_whitespace

ROOT_TAG = re.compile(r"<sami[\s>]", re.IGNORECASE)
MILLISECONDS = re.compile(r"(-?\d{1,12}(?:\.\d+)?)(?:ms)?")
ENGLISH_STYLE = re.compile(r"\.([\w-]{1,40})\s*\{[^{}]{0,200}?lang\s*:\s*en\b", re.IGNORECASE)


@dataclass
class _Paragraph:
    language_class: str | None
    is_speaker: bool = False
    parts: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.parts).strip()


@dataclass
class _Sync:
    start: Seconds
    paragraphs: list[_Paragraph]


class _Parser(HTMLParser):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.syncs: list[_Sync] = []
        self.is_in_sync = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: (value or "").strip().lower() for name, value in attrs}
        if tag == "sync":
            start = attributes.get("start", "")
            match = MILLISECONDS.fullmatch(start)
            if not match:
                row = Row(self.path, self.getpos()[0], {})
                raise row.create_error(f"SYNC's Start is {start!r}, not a number of milliseconds.")
            self.syncs.append(_Sync(max(0, float(match[1])) / 1000, [_Paragraph(None)]))
            self.is_in_sync = True
        elif tag == "p" and self.is_in_sync:
            paragraph = _Paragraph(attributes.get("class"), attributes.get("id") == "source")
            self.syncs[-1].paragraphs.append(paragraph)
        elif tag == "br" and self.is_in_sync:
            self.syncs[-1].paragraphs[-1].parts.append("\n")

    def handle_endtag(self, tag: str) -> None:
        if tag in ("sync", "body", "sami"):
            self.is_in_sync = False

    def handle_data(self, data: str) -> None:
        if self.is_in_sync:
            self.syncs[-1].paragraphs[-1].parts.append(re.sub(r"[\r\n]", " ", data))


def is_sami(text: str) -> bool:
    return bool(ROOT_TAG.search(text[:10_000]))


def _rank_classes(syncs: list[_Sync], text: str) -> list[str]:
    """Return the language classes that have text: English first, then by caption count."""
    counts = Counter(
        paragraph.language_class
        for sync in syncs
        for paragraph in sync.paragraphs
        if paragraph.language_class and paragraph.text
    )
    english_classes = {name.lower() for name in ENGLISH_STYLE.findall(text[:10_000])}
    english_classes |= {name for name in counts if name.startswith("en")}
    return sorted(counts, key=lambda name: (name not in english_classes, -counts[name]))


def _select_class(syncs: list[_Sync], other_classes: set[str]) -> list[_Sync]:
    """Drop the paragraphs of `other_classes`, and each SYNC that has only such paragraphs."""
    selected = []
    for sync in syncs:
        paragraphs = [
            paragraph
            for paragraph in sync.paragraphs
            if paragraph.language_class not in other_classes
        ]
        if len(paragraphs) > 1 or len(sync.paragraphs) == 1:  # the first is the text before any <P>
            selected.append(_Sync(sync.start, paragraphs))
    return selected


def read_sami(path: Path, text: str) -> Transcript:
    """Parse `text`, the content of `path`. Of several languages, only one is read."""
    parser = _Parser(path)
    # HTMLParser does not end a tag name at a no-break space.
    parser.feed(replace_overlong_references(text).replace("\xa0", " "))
    parser.close()
    classes = _rank_classes(parser.syncs, text)
    syncs = _select_class(parser.syncs, set(classes[1:]))
    starts = sorted({sync.start for sync in syncs})
    next_starts = dict(pairwise(starts))
    cues = []
    speaker = None
    for sync in syncs:
        for paragraph in sync.paragraphs:
            if paragraph.is_speaker:  # it stays on screen until the next one
                speaker = collapse_whitespace(paragraph.text) or None
        texts = [paragraph.text for paragraph in sync.paragraphs if not paragraph.is_speaker]
        caption = "\n".join(texts).strip()
        end = next_starts.get(sync.start, sync.start + estimate_duration(caption))
        cues.append(Cue(sync.start, end, caption, speaker))
    transcript = convert_valid_cues(path, dict(enumerate(cues, 1)), unit="SYNC")
    if len(classes) > 1:
        skipped_classes = ", ".join(classes[1:]).upper()
        return transcript.add_warnings(
            f"Skipped the captions of the SAMI classes {skipped_classes}."
        )
    return transcript
