"""Scores speaker diarization against an RTTM file, with the number of speakers unknown.

    python benchmarks/diarisation.py FOLDER [KEY=VALUE ...]

FOLDER has recordings and one RTTM file that annotates them. With the reference turns as input, the
score is the fraction of speech time that gets the correct speaker, under the optimal speaker
mapping. With turns from Whisper, it is pyannote.metrics' diarization error rate, overlaps included.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from merc.config.resolved import load_params
from merc.media.directories import list_recordings
from merc.media.recording import Recording
from merc.speech.settings import TranscriptionConfig
from merc.speech.transcriber import Transcriber
from merc.transcripts.nist import read_rttm
from merc.transcripts.turns import Transcript, Turn

COLLARS_SECONDS = (0, 0.25)  # on each side of a turn boundary


def _encode_speakers(speakers: Sequence[str | None]) -> np.ndarray:
    """Return an integer code for each of `speakers`."""
    _, codes = np.unique([str(speaker) for speaker in speakers], return_inverse=True)
    return codes


def compute_correct_seconds(
    reference: Sequence[Turn], predicted_speakers: Sequence[str | None]
) -> tuple[float, float]:
    """Return the correctly attributed and the total seconds, under the optimal speaker mapping."""
    rows = _encode_speakers([turn.speaker for turn in reference])
    columns = _encode_speakers(predicted_speakers)
    durations = [turn.resolve_end(0) - turn.start for turn in reference]
    cooccurrence = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(cooccurrence, (rows, columns), durations)
    return cooccurrence[linear_sum_assignment(-cooccurrence)].sum(), cooccurrence.sum()


def predict_turn_speakers(
    recording: Recording, reference: Sequence[Turn], config: TranscriptionConfig
) -> list[str | None]:
    """Return the speaker that diarization assigns to each turn of `reference`."""
    transcript = Transcript([replace(turn, speaker=None) for turn in reference], "the reference")
    return [turn.speaker for turn in Transcriber(recording, config).diarize(transcript).turns]


def _to_annotation(turns: Sequence[Turn]) -> object:
    from pyannote.core import Annotation, Segment

    annotation = Annotation()
    for index, turn in enumerate(turns):
        annotation[Segment(turn.start, turn.end), index] = str(turn.speaker)
    return annotation


def main() -> None:
    from pyannote.core import Segment, Timeline
    from pyannote.metrics.diarization import DiarizationErrorRate

    directory = Path(sys.argv[1])
    config = load_params(sys.argv[2:], None).transcription_config
    (rttm_path,) = directory.glob("*.rttm")
    metrics = {collar: DiarizationErrorRate(2 * collar) for collar in COLLARS_SECONDS}
    seconds_by_file = []
    for path in list_recordings(directory).recordings.values():
        recording = Recording.open(path, config.machine.cache)
        reference = read_rttm(rttm_path, path)
        correct, total = compute_correct_seconds(
            reference, predict_turn_speakers(recording, reference, config)
        )
        baseline_correct, _ = compute_correct_seconds(reference, [None] * len(reference))
        seconds_by_file.append((correct, baseline_correct, total))
        print(f"{path.name}: {correct / total:.0%} of {total:.1f} s", flush=True)
        hypothesis = _to_annotation(Transcriber(recording, config).transcribe([]).turns)
        scored_region = Timeline([Segment(0, recording.duration)])
        for metric in metrics.values():
            metric(_to_annotation(reference), hypothesis, uem=scored_region)

    merc_seconds, baseline_seconds, total_seconds = np.array(seconds_by_file).T
    for name, correct_seconds in (("merc", merc_seconds), ("One speaker", baseline_seconds)):
        pooled = correct_seconds.sum() / total_seconds.sum()
        mean = (correct_seconds / total_seconds).mean()
        print(f"{name}, true turns: {pooled:.1%} of all speech, {mean:.1%} as a mean over files")
    for collar, metric in metrics.items():
        components = dict(metric.accumulated_)
        speech_seconds = components.pop("total")
        details = [f"{name} {seconds / speech_seconds:.1%}" for name, seconds in components.items()]
        print(f"Error rate, collar {collar} s: {abs(metric):.1%} ({', '.join(details)})")


if __name__ == "__main__":
    main()
