"""Measures active speaker detection on two GRID clips side by side, with the audio of one.

    python benchmarks/speaking_face.py GRID [--seed N] [--rounds N]

Each round has every ordered pair of the directory's clips, once with the other face at rest and
once with it talking out of sync. The side, the scales, the utterance's span and the audio delay are
random. Each pair also has a conversation, in which both faces always talk and the audio alternates.
"""

import argparse
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import av
import cv2
import numpy as np

from merc.config.resolved import Params, load_params
from merc.corpora.corpus import Utterance
from merc.extraction.job import Job
from merc.extraction.threads import run_jobs_in_process
from merc.features.extractor import Request
from merc.io.digests import compute_file_digest
from merc.media.audio import SAMPLE_RATE, read_audio_segments
from merc.media.container import Span
from merc.media.playable import AAC_OPTIONS

FRAMES_PER_SECOND = 25
FRAME_HEIGHT = 288
FRAME_WIDTH = 360
TURNS_PER_SPEAKER = 4
REST_FRAME_COUNT = 10  # the silent frames at the end of a GRID clip, looped forward and backward
MAX_AUDIO_DELAY_SECONDS = 0.04


@dataclass(frozen=True)
class GridClip:
    """One speaker's decoded GRID clip."""

    frames: list[np.ndarray]  # each is (FRAME_HEIGHT, FRAME_WIDTH, 3), in RGB
    waveform: np.ndarray  # mono, at SAMPLE_RATE

    @classmethod
    def read(cls, path: Path) -> Self:
        with av.open(str(path)) as container:
            frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
        audio = dict(read_audio_segments(path, [Span(0, len(frames) / FRAMES_PER_SECOND)]))[0]
        return cls(frames, audio.to_waveform())


def _read_clips(grid_directory: Path) -> list[GridClip]:
    return [GridClip.read(path) for path in sorted(grid_directory.glob("*.mpg"))]


def _compose_frame(frames: Sequence[np.ndarray], scales: np.ndarray) -> np.ndarray:
    """Scale each frame about its centre, and concatenate them from left to right."""
    size = FRAME_WIDTH, FRAME_HEIGHT
    scaled_frames = []
    for frame, scale in zip(frames, scales, strict=True):
        matrix = cv2.getRotationMatrix2D((FRAME_WIDTH / 2, FRAME_HEIGHT / 2), 0, scale)
        scaled_frames.append(cv2.warpAffine(frame, matrix, size, borderMode=cv2.BORDER_REPLICATE))
    return np.hstack(scaled_frames)


def _desynchronize_frames(frames: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """Rotate `frames` in time by 8 to 24 frames, in a random direction."""
    shift = rng.choice([-1, 1]) * rng.integers(8, 25)
    return frames[shift:] + frames[:shift]


def _apply_random_delay(waveform: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    delay_seconds = rng.uniform(-MAX_AUDIO_DELAY_SECONDS, MAX_AUDIO_DELAY_SECONDS)
    return np.roll(waveform, round(delay_seconds * SAMPLE_RATE))


def _write_video(path: Path, frames: list[np.ndarray], waveform: np.ndarray) -> None:
    with av.open(str(path), "w") as container:
        video_options = {"preset": "ultrafast", "crf": "23"}
        video = container.add_stream("libx264", FRAMES_PER_SECOND, video_options)
        video.codec_context.height, video.codec_context.width = frames[0].shape[:2]
        audio = container.add_stream("aac", SAMPLE_RATE, AAC_OPTIONS, layout="mono")
        for frame in frames:
            container.mux(video.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        audio_frame = av.AudioFrame.from_ndarray(waveform[None], "flt", "mono")
        audio_frame.sample_rate = SAMPLE_RATE
        audio_frame.pts = 0
        container.mux([*audio.encode(audio_frame), *video.encode(), *audio.encode()])


def _get_side(box: Sequence[float]) -> str:
    """Return the half of the frame that contains the centre of an (x, y, width, height) box."""
    return "left" if box[0] + box[2] / 2 < 0.5 else "right"


def generate_speaker_pairs(
    grid_directory: Path, seed: int, output_directory: Path
) -> Iterator[tuple[str, Request, bool]]:
    """Write a video for each ordered pair of clips and each state of the other face.

    Yields:
        The state ("at rest" or "talking"), the utterance's request, and whether the speaker is on
        the left.
    """
    rng = np.random.default_rng(seed)
    pairs = itertools.permutations(_read_clips(grid_directory), 2)
    conditions = itertools.product(("at rest", "talking"), pairs)
    for index, (state, (speaker, distractor)) in enumerate(conditions):
        # This is drawn in both states, so that they consume the same random numbers.
        distractor_frames = _desynchronize_frames(distractor.frames, rng)
        if state == "at rest":
            rest_frames = distractor.frames[-REST_FRAME_COUNT:]
            distractor_frames = rest_frames + rest_frames[::-1]
        scales = rng.uniform(0.6, 1.1, 2)
        is_speaker_left = bool(rng.integers(2))
        frames = [
            _compose_frame(pair if is_speaker_left else pair[::-1], scales)
            for pair in zip(speaker.frames, itertools.cycle(distractor_frames))
        ]
        path = output_directory / f"{seed}-{index}.mp4"
        _write_video(path, frames, _apply_random_delay(speaker.waveform, rng))
        start = rng.uniform(0, 0.7)
        end = rng.uniform(2.1, 2.9)
        yield state, Request(start=start, end=end, path=str(path)), is_speaker_left


def write_grid_conversation(
    left: GridClip, right: GridClip, rng: np.random.Generator, path: Path
) -> list[Utterance]:
    """Write a video of alternating turns, and return them with the speakers "left" and "right".

    The inactive face also talks, out of sync. Each turn has a random span, shift and audio delay.
    """
    frames: list[np.ndarray] = []
    waveforms = []
    turns = []
    scales = rng.uniform(0.6, 1.1, 2)
    for turn_index in range(2 * TURNS_PER_SPEAKER):
        if turn_index % 2 == 0:
            side = "left"
            speaker = left
            frame_pairs = zip(left.frames, _desynchronize_frames(right.frames, rng), strict=True)
        else:
            side = "right"
            speaker = right
            frame_pairs = zip(_desynchronize_frames(left.frames, rng), right.frames, strict=True)
        start, end = len(frames) / FRAMES_PER_SECOND + rng.uniform([0, 2.1], [0.7, 2.9])
        turns.append(Utterance(str(turn_index), "talk", side, start, end, media=str(path)))
        frames += [_compose_frame(pair, scales) for pair in frame_pairs]
        sample_count = len(speaker.frames) * SAMPLE_RATE // FRAMES_PER_SECOND
        waveforms.append(_apply_random_delay(np.resize(speaker.waveform, sample_count), rng))
    _write_video(path, frames, np.hstack(waveforms))
    return turns


def predict_speaker_sides(turns: list[Utterance], params: Params) -> list[str | None]:
    """Return the side of the face that the extractor selects in each turn, or None for no face."""
    media_path = str(turns[0].media)
    digests = {media_path: compute_file_digest(Path(media_path))}
    job = Job(params.resolve_extractor("face"), turns, digests, params.machine)
    run_jobs_in_process([job], params.machine)
    boxes = job.build_table()[0]["box"].to_pylist()
    return [_get_side(box) if box else None for box in boxes]


def _count_matches(expected: Sequence[str | None], actual: Sequence[str | None]) -> int:
    return sum(first == second for first, second in zip(expected, actual, strict=True))


def benchmark_conversations(
    grid_directory: Path, seed: int, params: Params, work_directory: Path
) -> None:
    """Print the accuracy in conversations, with and without speaker labels that link the turns."""
    rng = np.random.default_rng(seed)
    turn_count = 0
    correct_with_labels = 0
    correct_without_labels = 0
    for left, right in itertools.combinations(_read_clips(grid_directory), 2):
        turns = write_grid_conversation(left, right, rng, work_directory / "talk.mp4")
        unlabelled_turns = [replace(turn, speaker=None) for turn in turns]
        expected_sides = [turn.speaker for turn in turns]
        turn_count += len(turns)
        correct_with_labels += _count_matches(expected_sides, predict_speaker_sides(turns, params))
        correct_without_labels += _count_matches(
            expected_sides, predict_speaker_sides(unlabelled_turns, params)
        )
    print(
        f"In conversations: {correct_with_labels} of {turn_count} correct; without speaker labels, "
        f"{correct_without_labels}"
    )


def benchmark_pairs(
    grid_directory: Path, seeds: range, params: Params, work_directory: Path
) -> None:
    """Print the accuracy and mean confidence on single utterances, by the other face's state."""
    extractor = params.resolve_extractor("face")
    confidences_by_state: dict[str, dict[str, list[float]]] = {}
    for seed in seeds:
        for state, request, is_speaker_left in generate_speaker_pairs(
            grid_directory, seed, work_directory
        ):
            face = extractor.gather([request])[request]
            is_correct = (_get_side(face.box) == "left") == is_speaker_left
            confidences = confidences_by_state.setdefault(state, {"correct": [], "incorrect": []})
            confidences["correct" if is_correct else "incorrect"].append(face.confidence)
    for state, confidences in confidences_by_state.items():
        case_count = sum(len(values) for values in confidences.values())
        print(f"Other face {state}: {len(confidences['correct'])} of {case_count} correct")
        for outcome, values in confidences.items():
            if values:
                print(f"  mean confidence when {outcome}: {np.mean(values):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("grid", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    seeds = range(arguments.seed, arguments.seed + arguments.rounds)
    with tempfile.TemporaryDirectory() as directory:
        params = load_params(["data.corpus=custom", f"cache_dir={directory}", *arguments.set], None)
        benchmark_conversations(arguments.grid, arguments.seed, params, Path(directory))
        benchmark_pairs(arguments.grid, seeds, params, Path(directory))


if __name__ == "__main__":
    main()
