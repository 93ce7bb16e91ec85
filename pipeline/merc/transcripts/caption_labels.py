"""Reads the speaker labels that captioning services write as `- [Nora] text`."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from merc.transcripts.cue_lines import SPEAKER_PREFIX, CueLine, ParsedCue
from merc.transcripts.speaker_labels import SOUND_WORD, is_capitalized, is_discourse_marker

CAPTION_LABEL = re.compile(r"\[([^\W\d_][^\[\]:]{0,39})\](?: |$)")


def _find_caption_names(cues: Sequence[ParsedCue]) -> set[str]:
    """Return the names that captions give as `- [Nora] text`, without sounds such as [Laughs]."""
    counts: Counter[str] = Counter()
    dashed_labels = set()
    standalone_labels = set()
    for cue in cues:
        for index, line in enumerate(cue.lines):
            label = CAPTION_LABEL.match(line.text)
            if not label or line.voice:
                continue
            is_last_line = index + 1 == len(cue.lines) or cue.lines[index + 1].dash
            if label.end() == len(line.text) and is_last_line:
                standalone_labels.add(label[1])
                continue
            counts[label[1]] += 1
            if line.dash:
                dashed_labels.add(label[1])
    names = set()
    for name, count in counts.items():
        is_sound = name in standalone_labels or SOUND_WORD.search(name) or not is_capitalized(name)
        has_evidence = count > 1 or name in dashed_labels
        if name.isupper() and not name[-1].isdigit():  # sounds are often written in capitals
            has_evidence = count > 1 and name in dashed_labels
        if has_evidence and not is_sound:
            names.add(name)
    return names


def convert_caption_labels(cues: Sequence[ParsedCue]) -> list[ParsedCue]:
    """Turn each `[Nora]` label into the voice of its lines, up to the next speaker change.

    Where a dash or >> marks each change of speaker, a label also holds for the following cues.
    """
    names = _find_caption_names(cues)
    if not names:
        return list(cues)
    converted_cues = []
    speaker = None
    has_change_marks = False
    for cue in cues:
        lines = []
        dash_count = sum(bool(line.dash) for line in cue.lines)
        if not has_change_marks:
            speaker = None
        for line in cue.lines:
            label = CAPTION_LABEL.match(line.text)
            if label and label[1] in names and not line.voice:
                speaker = label[1]
                # Other captions use dashes only within a cue that has two speakers.
                has_change_marks = bool(line.dash) and dash_count == 1
                lines.append(CueLine(speaker, "", line.text[label.end() :]))
            elif line.dash or line.voice or _has_uppercase_label(line):
                speaker = None
                # Unlike >>, a dash in a cue with one speaker would stay in the text.
                is_change_mark = line.dash and not line.voice
                lines.append(replace(line, dash=">> ") if is_change_mark else line)
            else:
                lines.append(replace(line, voice=speaker))
        converted_cues.append(replace(cue, lines=lines))
    return converted_cues


def _has_uppercase_label(line: CueLine) -> bool:
    label = SPEAKER_PREFIX.match(line.text)
    return bool(label and label[1].isupper() and not is_discourse_marker(label[1]))
