"""Reads IEMOCAP (Busso et al. 2008): one video per dialogue, with both actors side by side."""

import re
from pathlib import Path

from merc.corpora.corpus import Corpus, Utterance
from merc.corpora.corpus_files import find_paths
from merc.corpora.reader import CorpusReader
from merc.errors import UserError
from merc.io.tabular import read_text

SESSIONS = [f"Session{number}" for number in range(1, 6)]
BASE_LABELS = {"hap": "happy", "sad": "sad", "neu": "neutral", "ang": "angry"}
LABELS_BY_TASK = {
    "six": BASE_LABELS | {"exc": "excited", "fru": "frustrated"},
    "four": BASE_LABELS | {"exc": "happy"},
}
EMOTION_CODES = {*LABELS_BY_TASK["six"], "fea", "sur", "dis", "oth", "xxx"}
PUBLISHED_COUNTS = {
    "six": {
        "train": "with dev, 120 dialogues and 5,758 labelled; 5,810 in the field's feature files",
        "test": "31 dialogues and 1,622 labelled; 1,623 in the field's feature files",
    },
    "four": {"train": "with dev, 120 dialogues", "test": "31 dialogues"},
}
LABEL_ROW = re.compile(r"\[(\d+\.?\d*) - (\d+\.?\d*)\]\s+(Ses\d\d[FM]\w+_[FM]\d{3})\s+(\w{3})\s")
TRANSCRIPT_ROW = re.compile(r"^(Ses\w+) +\[[^\]\n]*\]:[ \t]*([^\r\n]*)", re.MULTILINE)


def list_label_names(task: str) -> list[str]:
    """Return the class names of `task`, which is "six" or "four"."""
    return list(dict.fromkeys(LABELS_BY_TASK[task].values()))


def build_session_cells(utterances: list[Utterance]) -> dict[str, dict[str, str]]:
    """Return the `session` column by utterance id, for `data.split_by=session`."""
    return {utterance.id: {"session": utterance.dialogue[:5]} for utterance in utterances}


def _parse_label_row(line: str, path: Path, row_number: int) -> tuple[float, float, str, str]:
    """Return the start and end in seconds, the utterance id and the emotion code."""
    match = LABEL_ROW.match(line)
    if match:
        start, end, utterance_id, code = match.groups()
        if code in EMOTION_CODES and float(start) <= float(end):
            return float(start), float(end), utterance_id, code
    raise UserError(
        f"{path}, row {row_number}: expected a label row of the form `[start - end] turn code`."
    )


def _read_dialogue(
    session_directory: Path, label_path: Path, labels_by_code: dict[str, str]
) -> list[Utterance]:
    dialogue = label_path.stem
    transcript_path = session_directory / "dialog" / "transcriptions" / label_path.name
    if not transcript_path.is_file():
        raise UserError(f"{transcript_path} is missing, though {label_path} exists.")
    texts = dict(TRANSCRIPT_ROW.findall(read_text(transcript_path)))
    dialogue_audio = f"{session_directory}/dialog/wav/{dialogue}.wav"
    utterances = []
    for row_number, line in enumerate(read_text(label_path).splitlines(), start=1):
        if not line.startswith("["):
            continue  # the header, or the rating of one annotator
        start, end, utterance_id, code = _parse_label_row(line, label_path, row_number)
        # A turn's file has only the speaker's microphone, and the dialogue's file has both.
        turn_audio = session_directory / "sentences" / "wav" / dialogue / f"{utterance_id}.wav"
        has_turn_audio = turn_audio.is_file()
        # In Ses01F_impro01_M000, F is the actor on the left and M is the speaker.
        left_actor = utterance_id[5]
        speaking_actor = utterance_id[-4]
        utterances.append(
            Utterance(
                id=utterance_id,
                dialogue=dialogue,
                speaker=utterance_id[:5] + speaking_actor,
                start=start,
                end=end,
                text=texts.get(utterance_id, "").strip() or None,
                media=f"{session_directory}/dialog/avi/DivX/{dialogue}.avi",
                audio=str(turn_audio) if has_turn_audio else dialogue_audio,
                audio_start=0.0 if has_turn_audio else None,
                face_region="left" if speaking_actor == left_actor else "right",
                label=labels_by_code.get(code),
                split="test" if session_directory.name == SESSIONS[-1] else "train",
            )
        )
    return sorted(utterances, key=lambda utterance: utterance.start or 0)


class Iemocap(CorpusReader):
    """Reads the IEMOCAP release. Session 5 is the test split, and dev is drawn from the others."""

    unread_keys = ("columns", "official_splits")

    @classmethod
    def recognises(cls, root: Path) -> bool:
        session_directories = find_paths(root, *SESSIONS).values()
        return any((directory / "dialog").is_dir() for directory in session_directories)

    def read(self, root: Path, cache: Path) -> Corpus:
        task = self.resolve_task(*LABELS_BY_TASK)
        session_directories = find_paths(root, *SESSIONS)
        utterances = []
        for _, directory in sorted(session_directories.items()):
            for label_path in sorted(directory.glob("dialog/EmoEvaluation/Ses*.txt")):
                utterances += _read_dialogue(directory, label_path, LABELS_BY_TASK[task])
        if not utterances:
            raise UserError(
                f"{root} is not IEMOCAP: it has no Session1/dialog/EmoEvaluation/Ses*.txt."
            )

        warnings = [f"{name} is missing." for name in SESSIONS if name not in session_directories]
        fallback_count = sum(utterance.audio_start is None for utterance in utterances)
        if self.needs_media and fallback_count:
            warnings.append(
                f"{fallback_count:,} turns have no file in sentences/wav, and use dialog/wav."
            )
        return Corpus(
            "iemocap",
            utterances,
            list_label_names(task),
            task,
            published_counts=PUBLISHED_COUNTS[task],
            warnings=warnings,
            cells=build_session_cells(utterances),
            splits_to_draw=("dev",),
        )
