"""Writes the starter model's corpus: MELD, augmented with several transcription styles.

python benchmarks/starter_corpus.py MELD MEASURES OUT COPIES

MEASURES contains SPLIT_voice.csv for each split. OUT receives those files and MELD's three tables.
Each training dialogue appears in the first COPIES styles of `TRAINING_STYLES`. Dev and test are in
Whisper's style.
"""

import re
import sys
from collections.abc import Callable
from pathlib import Path

import ftfy
import pandas as pd

DIALOGUE_ID_OFFSET = 10_000  # between consecutive copies of a dialogue

# A function that transforms each text, and one that returns the speaker column.
TranscriptionStyle = tuple[Callable[[str], str], Callable[[pd.DataFrame], pd.Series | str]]


def remove_exclamation_marks(text: str) -> str:
    """Replace "!", which marks emphatic speech in MELD and which Whisper rarely writes."""
    return re.sub(r"[?!]*![?!]*", lambda match: "?" if "?" in match[0] else ".", text)


def normalize_text(text: str) -> str:
    """Return `text` in lower case without punctuation, or unchanged if nothing would remain."""
    return " ".join(re.sub(r"[^\w\s']", " ", ftfy.fix_text(text).lower()).split()) or text


def get_speaker_names(rows: pd.DataFrame) -> pd.Series:
    return rows.Speaker


def enumerate_speakers(rows: pd.DataFrame) -> pd.Series:
    """Return "Speaker 1", "Speaker 2" and so on, in order of appearance in each dialogue."""
    numbers = rows.groupby("Dialogue_ID").Speaker.transform(lambda names: names.factorize()[0] + 1)
    return "Speaker " + numbers.astype(str)


def drop_speakers(rows: pd.DataFrame) -> str:
    return ""


WHISPER_STYLE: TranscriptionStyle = (remove_exclamation_marks, drop_speakers)
TRAINING_STYLES: list[TranscriptionStyle] = [
    (str, get_speaker_names),
    WHISPER_STYLE,
    (remove_exclamation_marks, enumerate_speakers),
    (normalize_text, drop_speakers),
]


def get_clip_names(rows: pd.DataFrame) -> pd.Series:
    return "dia" + rows.Dialogue_ID.astype(str) + "_utt" + rows.Utterance_ID.astype(str) + ".wav"


def write_split(
    meld_directory: Path,
    measures_directory: Path,
    output_directory: Path,
    split: str,
    styles: list[TranscriptionStyle],
) -> None:
    """Write the utterances and prosodic features of `split`, with one copy per style."""
    rows = pd.read_csv(meld_directory / f"{split}_sent_emo.csv")
    copies = [
        rows.assign(
            Utterance=rows.Utterance.map(transform_text),
            Speaker=get_speakers(rows),
            Dialogue_ID=rows.Dialogue_ID + copy_index * DIALOGUE_ID_OFFSET,
        )
        for copy_index, (transform_text, get_speakers) in enumerate(styles)
    ]
    pd.concat(copies).to_csv(output_directory / f"{split}_sent_emo.csv", index=False)
    prosody = pd.read_csv(measures_directory / f"{split}_voice.csv", index_col=0)
    prosody = prosody.reindex(get_clip_names(rows))
    copied_prosody = pd.concat([prosody.set_axis(get_clip_names(copy)) for copy in copies])
    copied_prosody.to_csv(output_directory / f"{split}_voice.csv", index_label="filename")


def main() -> None:
    meld_directory, measures_directory, output_directory = map(Path, sys.argv[1:4])
    copy_count = int(sys.argv[4])
    output_directory.mkdir(parents=True)
    for split in ("train", "dev", "test"):
        styles = TRAINING_STYLES[:copy_count] if split == "train" else [WHISPER_STYLE]
        write_split(meld_directory, measures_directory, output_directory, split, styles)


if __name__ == "__main__":
    main()
