"""Distinguishes speaker labels in subtitles from other text that ends in a colon."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby

from merc.media.subtitles import Cue
from merc.transcripts.cue_lines import SPEAKER_PREFIX, ParsedCue

# Words that introduce a sentence with a colon, or that show a prefix to be a clause.
DISCOURSE_WORDS = frozenset([
    "actually", "also", "and", "anyway", "attention", "breaking", "btw", "but", "caution",
    "example", "fact", "finally", "first", "fyi", "hey", "hint", "important", "listen", "look",
    "nb", "no", "note", "now", "o.k.", "oh", "ok", "okay", "p.s.", "plus", "ps", "remember",
    "reminder", "second", "see", "so", "step", "third", "tip", "update", "wait", "warning", "well",
    "yeah", "yes", "i", "you", "it", "we", "they", "this", "that", "is", "are", "was", "were",
    "said", "says",
])  # fmt: skip
SOUND_WORD = re.compile(
    r"\b(?:music|applau\w+|laugh\w*|chuckl\w+|giggl\w+|sigh\w*|gasp\w*|groan\w*|grunt\w*|cough\w*"
    r"|scream\w*|shout\w*|yell\w*|whisper\w*|sob(?:s|bing)|cr(?:ies|ying)|sing(?:s|ing)|scoff\w*"
    r"|sniff\w*|cheer\w+|clears|speak(?:s|ing)|mutter\w*|[ie][nx]hales|rings|ringing|slams|noise"
    r"|silence|pause|crosstalk|inaudible|indistinct\w*|unintelligible|foreign)\b",
    re.IGNORECASE,
)
# A screenplay's or a caption's note on how a line is delivered.
DIRECTION = re.compile(
    r"v\.?o\.?$|o\.?[sc]\.?$|cont(?:['’]?d|inued|\.)|voice.?over|off\b|(?:on|over|via|in|to) ",
    re.IGNORECASE,
)
PRONOUNS = re.compile(r"(?:he|she|they|ze|xe|er|sie|il|elle|él|ella)\s*/", re.IGNORECASE)


def is_capitalized(name: str) -> bool:
    """Return True for "Olaf van der Dahl", and for any name in a script without capitals."""
    words = name.split()
    return bool(words) and not (words[0][0].islower() or words[-1][0].islower())


def is_discourse_marker(prefix: str) -> bool:
    """Return whether `prefix` is like "OK", "Note" or "Step 2"."""
    words = [word.strip(",") for word in prefix.lower().split() if not word.isdecimal()]
    return bool(words) and DISCOURSE_WORDS.issuperset(words)


def _is_display_name(prefix: str) -> bool:
    """Return whether `prefix` can be a lowercase account or device name, and is not a clause."""
    words = prefix.lower().split()
    return len(words) <= 5 and "," not in prefix and DISCOURSE_WORDS.isdisjoint(words)


def _find_identifying_qualifiers(labels: Iterable[tuple[str, str | None]]) -> set[tuple[str, str]]:
    """Return the (name, qualifier) pairs whose qualifier distinguishes people with the same name.

    "Alex (Sales)" and "Alex (Support)" are two people. "ALEX" and "ALEX (V.O.)" are one.
    """
    counts = Counter(labels)
    qualifiers_by_name = defaultdict(set)
    for (name, qualifier), count in counts.items():
        if not qualifier or DIRECTION.match(qualifier) or SOUND_WORD.search(qualifier):
            continue
        # Captions write directions in lowercase, or in capitals like the name.
        is_proper_noun = not qualifier[0].islower() and not name.isupper()
        if is_proper_noun or count > 1 or qualifier.isdecimal() or PRONOUNS.match(qualifier):
            qualifiers_by_name[name].add(qualifier)
    pairs = set()
    for name, qualifiers in qualifiers_by_name.items():
        differs_from_bare_name = (name, None) in counts and not any(map(PRONOUNS.match, qualifiers))
        if len(qualifiers) > 1 or differs_from_bare_name:
            pairs |= {(name, qualifier) for qualifier in qualifiers}
    return pairs


def match_labels(cues: Sequence[ParsedCue]) -> list[re.Match[str]]:
    """Return the `prefix:` of each line that has one and no voice tag."""
    matches = (
        SPEAKER_PREFIX.match(line.text) for cue in cues for line in cue.lines if not line.voice
    )
    return [match for match in matches if match]


def refine_names(cues: Sequence[ParsedCue], names: set[str]) -> set[str]:
    """Remove prefixes such as "OK" from `names`, and add lowercase names of meeting software."""
    labels = match_labels(cues)
    counts = Counter(label[1] for label in labels)
    markers = set(filter(is_discourse_marker, counts))
    cue_count = sum(bool(cue.lines) for cue in cues)
    name_count = sum(counts[name] for name in names - markers)
    if 2 * name_count <= cue_count:
        # A prefix that occurs once, before a lowercase word, is part of its sentence.
        sentence_prefixes = {
            label[1] for label in labels if label.string[label.end() :][:1].islower()
        }
        return {
            name for name in names - markers if counts[name] > 1 or name not in sentence_prefixes
        }
    names = {name for name in names if name not in markers or counts[name] > 1}  # "So" is a name
    first_labels = match_labels([replace(cue, lines=cue.lines[:1]) for cue in cues])
    if len(first_labels) >= 0.9 * cue_count:
        names |= {label[1] for label in first_labels if _is_display_name(label[1])}
    return names


def qualify_names(cues: Sequence[ParsedCue], names: set[str]) -> dict[tuple[str, str], str]:
    """Return the speaker for each (name, qualifier) that differs from the bare name."""
    labels = [(label[1], label[2]) for label in match_labels(cues) if label[1] in names]
    return {pair: f"{pair[0]} ({pair[1]})" for pair in _find_identifying_qualifiers(labels)}


def assign_identifiers_as_speakers(cues: Sequence[Cue]) -> Sequence[Cue]:
    """Make each cue's identifier its speaker, if a few identifiers recur as speakers do."""
    identifiers = [cue.identifier for cue in cues if cue.identifier]
    names = set(identifiers)
    if 2 * len(identifiers) <= len(cues) or not all(any(map(str.isalpha, name)) for name in names):
        return cues
    # An id that was copied to split a cue repeats only in a row, and joined files have many ids.
    run_count = len(list(groupby(identifiers)))
    is_recurring = run_count > len(names) or len(identifiers) >= 3 * len(names)
    if not is_recurring or len(names) ** 2 > 4 * len(identifiers):
        return cues
    return [replace(cue, speaker=cue.speaker or cue.identifier) for cue in cues]
