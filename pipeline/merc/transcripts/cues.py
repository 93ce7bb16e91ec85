"""Converts subtitle cues to turns: finds the speakers, and removes styling and repeated lines."""

import html
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from merc.media.subtitles import Cue
from merc.plurals import format_count
from merc.transcripts.caption_labels import convert_caption_labels
from merc.transcripts.cue_lines import (
    SPEAKER_PREFIX,
    CueLine,
    ParsedCue,
    replace_overlong_references,
)
from merc.transcripts.speaker_labels import (
    assign_identifiers_as_speakers,
    is_capitalized,
    match_labels,
    qualify_names,
    refine_names,
)
from merc.transcripts.turns import (
    NO_TEXT_PLACEHOLDER,
    NON_SPEECH_PATTERN,
    Transcript,
    Turn,
    collapse_whitespace,
)

VOICE_TAG = re.compile(r"<v(?:\.[\w.-]+)?[^\S\n]++([^<>]*+)>", re.IGNORECASE)
# Only the tags that subtitle formats define. Anything else in angle brackets is text.
STYLE_TAG = re.compile(
    r"</?(?:[biusvc]|ruby|rt|em|strong|strike|sub|sup)(?:\.[\w.-]+)?>"
    r"|</?(?:font|lang|span)(?:\s[^<>]*)?>|<[\d:.]+>|\{\\[^{}]*\}|\{/?[bius]\}",
    re.IGNORECASE,
)
LINE_BREAK_TAG = re.compile(r"<br\s*/?>", re.IGNORECASE)
SPEAKER_CHANGE_MARK = re.compile(r"(?:>>+|[-–—](?![-\d]))\s*")
SHORT_NAME = re.compile(r"[^\W\d_][\w.'’-]*(?: [\w.'’#-]+){0,2}")
BRACKETED_PREFIX = re.compile(r"^[(\[]([^<>\[\]\n]{0,60}?)[)\]](?=\s+[^\s)])", re.MULTILINE)
TIMING_TOLERANCE_SECONDS = 0.1
MAX_ROLL_UP_LINES = 20

SpeakerText = tuple[str | None, str]


def _convert_bracketed_names(cues: Sequence[Cue]) -> Sequence[Cue]:
    """Replace prefixes such as "(Ida Berg)" with voice tags, if most cues begin with one."""
    matches = (BRACKETED_PREFIX.match(cue.text) for cue in cues)
    names = [match[1] for match in matches if match and is_capitalized(match[1])]
    are_all_sounds = all(name.isupper() and name.isalpha() for name in names)  # such as (MUSIC)
    if 2 * len(names) <= len(cues) or are_all_sounds:
        return cues

    def to_voice_tag(match: re.Match[str]) -> str:
        name = match[1]
        return f"<v {name}>" if not name or is_capitalized(name) else match[0]

    return [replace(cue, text=BRACKETED_PREFIX.sub(to_voice_tag, cue.text)) for cue in cues]


def _strip_markup(text: str, is_escaped: bool) -> str:
    text = STYLE_TAG.sub("", text)
    if is_escaped:
        text = html.unescape(replace_overlong_references(text))
    return collapse_whitespace(text)


def _parse_lines(cue: Cue, is_escaped: bool) -> list[CueLine]:
    """Split `cue` at line breaks and voice tags, and return the non-empty lines."""
    parts = VOICE_TAG.split(LINE_BREAK_TAG.sub("\n", cue.text))
    voices = [cue.speaker, *parts[1::2]]
    lines = []
    for voice, markup in zip(voices, parts[::2], strict=True):
        speaker = _strip_markup(voice or "", is_escaped) or None
        for raw_line in markup.splitlines():
            text = _strip_markup(raw_line, is_escaped)
            if not text:
                continue
            change_mark = SPEAKER_CHANGE_MARK.match(text)
            dash = change_mark[0] if change_mark else ""
            lines.append(CueLine(speaker, dash, text[len(dash) :]))
    return lines


def _parse_cues(cues: Sequence[Cue], is_escaped: bool) -> list[ParsedCue]:
    return [ParsedCue(cue, _parse_lines(cue, is_escaped)) for cue in _convert_bracketed_names(cues)]


def _count_repeated_lines(previous: ParsedCue, current: ParsedCue) -> int:
    """Return how many leading lines of `current` were still on screen from `previous`."""
    is_contiguous = abs(current.cue.start - previous.cue.end) < TIMING_TOLERANCE_SECONDS
    if not is_contiguous or current.cue.start <= previous.cue.start:
        return 0
    for count in range(min(len(current.lines), MAX_ROLL_UP_LINES), 0, -1):
        if current.lines[:count] == previous.lines[-count:]:
            return count
    return 0


def _is_display_effect(previous: Cue, current: Cue) -> bool:
    """Return whether a repeated line is a caption effect, and not a repeated utterance.

    A speaker who says "No." twice gets two identical cues of an ordinary duration.
    """
    return current.text != previous.text or current.end - current.start < TIMING_TOLERANCE_SECONDS


def _remove_repeated_lines(cues: list[ParsedCue]) -> list[ParsedCue]:
    """Keep one copy of each line that roll-up or word-highlighting captions repeat."""
    repeat_counts = [0, *(_count_repeated_lines(*pair) for pair in pairwise(cues))]
    has_display_effect = any(
        count and _is_display_effect(previous.cue, current.cue)
        for count, (previous, current) in zip(repeat_counts[1:], pairwise(cues), strict=True)
    )
    if not has_display_effect or 3 * sum(map(bool, repeat_counts)) < len(cues):
        return cues
    unique_cues: list[ParsedCue] = []
    for count, parsed_cue in zip(repeat_counts, cues, strict=True):
        if count and count == len(parsed_cue.lines):
            extended_cue = replace(unique_cues[-1].cue, end=parsed_cue.cue.end)
            unique_cues[-1] = replace(unique_cues[-1], cue=extended_cue)
        else:
            unique_cues.append(replace(parsed_cue, lines=parsed_cue.lines[count:]))
    return unique_cues


def _find_speaker_names(cues: Sequence[ParsedCue]) -> set[str]:
    """Return the line prefixes that name a speaker, unlike the "Look" of "Look: it works"."""
    prefix_counts = Counter(label[1] for label in match_labels(cues))
    candidate_counts = {
        prefix: count
        for prefix, count in prefix_counts.items()
        if SHORT_NAME.fullmatch(prefix) or count > 1 or is_capitalized(prefix)
    }
    is_mostly_labeled = 2 * sum(candidate_counts.values()) > len(cues)
    names = set()
    for prefix, count in candidate_counts.items():
        has_name_case = prefix.isupper() or (count > 2 and prefix.istitle())
        is_clear_name = has_name_case and SHORT_NAME.fullmatch(prefix)
        is_possible_name = count > 1 or is_capitalized(prefix) or " " not in prefix
        if is_clear_name or (is_mostly_labeled and is_possible_name):
            names.add(prefix)
    return names


def _merge_label_cues(cues: list[ParsedCue], names: set[str]) -> list[ParsedCue]:
    """Remove each cue that is only a label such as "Ida:", and apply it to the next speech."""
    merged_cues = []
    pending_speaker = None
    for index, parsed_cue in enumerate(cues):
        lines = parsed_cue.lines
        label = SPEAKER_PREFIX.fullmatch(lines[0].text) if len(lines) == 1 else None
        is_last = index + 1 == len(cues)
        starts_with_next = not is_last and cues[index + 1].cue.start == parsed_cue.cue.start
        if label and (label[1] in names or (starts_with_next and is_capitalized(label[1]))):
            pending_speaker = label[1]
            continue
        if pending_speaker and not any(SPEAKER_PREFIX.match(line.text) for line in lines):
            lines = [replace(line, voice=line.voice or pending_speaker) for line in lines]
            parsed_cue = replace(parsed_cue, lines=lines)
        if not all(NON_SPEECH_PATTERN.fullmatch(line.text) for line in lines):
            pending_speaker = None
        merged_cues.append(parsed_cue)
    return merged_cues


def _split_by_speaker(
    lines: list[CueLine], names: set[str], qualified_names: Mapping[tuple[str, str], str]
) -> list[SpeakerText]:
    """Return the speaker and the text of each utterance in one cue, without sound descriptions."""
    is_dialogue = any(line.dash for line in lines[1:])
    utterances: list[tuple[str | None, list[str]]] = []
    for index, line in enumerate(lines):
        label = None if line.voice else SPEAKER_PREFIX.match(line.text)
        is_new_voice = index == 0 or line.voice != lines[index - 1].voice
        if label and label[1] in names:
            speaker = qualified_names.get((label[1], label[2]), label[1])
            utterances.append((speaker, [line.text[label.end() :]]))
        elif is_new_voice or (line.dash and not line.voice):
            is_change_mark = (is_dialogue or line.dash.startswith(">")) and not line.voice
            text = line.text if is_change_mark else line.dash + line.text
            utterances.append((line.voice, [text]))
        else:
            utterances[-1][1].append(line.dash + line.text)
    speaker_texts = [
        (speaker, collapse_whitespace(" ".join(parts))) for speaker, parts in utterances
    ]
    return [
        (speaker, text)
        for speaker, text in speaker_texts
        if text == NO_TEXT_PLACEHOLDER or not NON_SPEECH_PATTERN.fullmatch(text)
    ]


def _build_turns(cue: Cue, utterances: list[SpeakerText]) -> list[Turn]:
    """Divide the duration of `cue` among `utterances`, in proportion to their text lengths."""
    offsets = list(accumulate((len(text) for _, text in utterances), initial=0))
    character_count = max(1, offsets[-1])
    duration = cue.end - cue.start
    times = [round(cue.start + duration * offset / character_count, 3) for offset in offsets]
    return [
        Turn(start, end, None if text == NO_TEXT_PLACEHOLDER else text, speaker)
        for (speaker, text), (start, end) in zip(utterances, pairwise(times), strict=True)
    ]


def _parse_exported_cues(cues: Sequence[Cue], is_escaped: bool) -> tuple[list[ParsedCue], set[str]]:
    """Return the lines and the speaker names of cues that another program wrote."""
    parsed_cues = convert_caption_labels(_remove_repeated_lines(_parse_cues(cues, is_escaped)))
    names = refine_names(parsed_cues, _find_speaker_names(parsed_cues))
    labeled_count = sum(label[1] in names for label in match_labels(parsed_cues))
    has_voices = any(line.voice for cue in parsed_cues for line in cue.lines)
    if not has_voices and 2 * labeled_count <= len(parsed_cues):
        named_cues = assign_identifiers_as_speakers(cues)
        if named_cues is not cues:
            return _remove_repeated_lines(_parse_cues(named_cues, is_escaped)), set()
    return parsed_cues, names


def convert_cues(
    cues: Sequence[Cue],
    is_escaped: bool,
    source: str,
    written_turns: Mapping[str, Turn] | None = None,
) -> Transcript:
    """Convert subtitle cues to turns, sorted by start time.

    Args:
        cues: The cues, in file order.
        is_escaped: Whether their text has HTML character references, as in WebVTT.
        source: The name of the file or track, for messages.
        written_turns: For a file that merc wrote, the original turns by cue text. The conventions
            of other programs are not applied to such a file.
    """
    if written_turns is None:
        parsed_cues, names = _parse_exported_cues(cues, is_escaped)
        qualified_names = qualify_names(parsed_cues, names)
        parsed_cues = _merge_label_cues(parsed_cues, names)
    else:
        parsed_cues = _parse_cues(cues, is_escaped)
        names = _find_speaker_names(parsed_cues)
        qualified_names = {}
    turns = []
    non_speech_count = 0
    for parsed_cue in parsed_cues:
        cue = parsed_cue.cue
        if written_turns and cue.text in written_turns:
            written_turn = written_turns[cue.text]
            turns.append(Turn(cue.start, cue.end, written_turn.text, written_turn.speaker))
            continue
        utterances = _split_by_speaker(parsed_cue.lines, names, qualified_names)
        if parsed_cue.lines and not utterances:
            non_speech_count += 1
        turns += _build_turns(cue, utterances)
    warnings = []
    if non_speech_count:
        cue_count = format_count(non_speech_count, "cue")
        warnings.append(f"Skipped {cue_count} with only a song, a time or a description of sound.")
    return Transcript(sorted(turns, key=lambda turn: turn.start), source, warnings)
