"""Profiles the steps of feature extraction, in CPU seconds on one core, excluding startup.

    python benchmarks/extraction_parts.py CLIPS

Each time is the minimum of three passes over the directory's MP4 files.
"""

import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from per_clip import decode_frames

from merc.config.resolved import load_params
from merc.features.extractor import Request
from merc.hardware import resolve_runtime

REPEAT_COUNT = 3


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    """Return the minimum CPU time of REPEAT_COUNT calls of `function`."""
    durations = []
    for _ in range(REPEAT_COUNT):
        start_time = time.process_time()
        function()
        durations.append(time.process_time() - start_time)
    return min(durations)


def main() -> None:
    torch.set_num_threads(1)
    params = load_params(["data.corpus=custom", "device=cpu"], None)
    runtime = resolve_runtime(params.machine)
    face_extractor = params.resolve_extractor("face")
    audio_extractor = params.resolve_extractor("audio")
    text_extractor = params.resolve_extractor("text")
    paths = sorted(Path(sys.argv[1]).glob("*.mp4"))
    clips = [Request(content=path.name, path=str(path)) for path in paths]
    # An explicit region disables active speaker detection.
    full_frame_clips = [replace(clip, region="0 0 1 1") for clip in clips]
    texts = [
        Request(f"Line {index} has about as many words as most.") for index in range(len(clips))
    ]
    faces = list(face_extractor.gather(clips).values())

    # Each of these three includes the one before it.
    decoding_seconds = measure_cpu_seconds(lambda: [decode_frames(clip.path) for clip in clips])
    detection_seconds = measure_cpu_seconds(lambda: face_extractor.gather(full_frame_clips))
    speaker_seconds = measure_cpu_seconds(lambda: face_extractor.gather(clips))
    seconds_by_step = {
        "decoding frames": decoding_seconds,
        "detecting, tracking and cropping": detection_seconds - decoding_seconds,
        "active speaker detection": speaker_seconds - detection_seconds,
        "DenseNet": measure_cpu_seconds(lambda: face_extractor.embed(faces, runtime)),
        "decoding audio and IS10": measure_cpu_seconds(lambda: audio_extractor.gather(clips)),
        "RoBERTa": measure_cpu_seconds(lambda: text_extractor.embed(texts, runtime)),
    }
    total_seconds = sum(seconds_by_step.values())
    for step, seconds in seconds_by_step.items():
        print(f"{step}: {seconds:.2f} s, {100 * seconds / total_seconds:.0f}%")


if __name__ == "__main__":
    main()
