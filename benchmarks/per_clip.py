"""The baseline for feature extraction: processes one clip at a time, as typical research code does.

    python benchmarks/per_clip.py MANIFEST EVERY [--floor]

For each clip, one FFmpeg process writes frames to disk and another writes a WAV file. Faces are
detected at full resolution, the networks run in float32, and texts are not batched. The models and
the frame rate are merc's, with one process per core. `ffmpeg` must be on PATH. One clip in EVERY is
processed, and the time is extrapolated, excluding startup.

--floor measures a lower bound for any design: only merc's decoding and the IS10 features.
"""

import csv
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from merc.config.resolved import load_params
from merc.hardware import count_cpu_cores

FRAMES_PER_SECOND = 5
PARAMS = load_params([], None)


@cache
def _load_models() -> tuple[Any, ...]:
    """Return the tokenizer, RoBERTa, openSMILE, the face detector and the face network."""
    import cv2
    import opensmile
    import torch

    from merc.features.face.densenet import DEFAULT_FACE_WEIGHTS_PATH
    from merc.features.face.detectors import YuNet, find_yunet
    from merc.features.face.network import ExpressionNet
    from merc.features.text.encoder import load_pretrained

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    cv2.setNumThreads(1)
    return (
        *load_pretrained(PARAMS.resolve_section("text").model_directories[0]),
        opensmile.Smile(opensmile.FeatureSet.IS10, opensmile.FeatureLevel.Functionals),
        YuNet(find_yunet(None).path),
        ExpressionNet.load(DEFAULT_FACE_WEIGHTS_PATH),
    )


def extract_clip_features(row: dict[str, str]) -> list[np.ndarray]:
    """Return the text, audio and face vectors of one manifest row."""
    import cv2
    import torch

    from merc.features.face.crops import crop_face

    tokenizer, roberta, smile, detector, densenet = _load_models()
    crops = []
    with tempfile.TemporaryDirectory() as directory:
        ffmpeg = ["ffmpeg", "-loglevel", "error", "-threads", "1", "-i", row["media"]]
        frame_pattern = f"{directory}/%05d.bmp"
        audio_path = f"{directory}/audio.wav"
        subprocess.run([*ffmpeg, "-vf", f"fps={FRAMES_PER_SECOND}", frame_pattern], check=True)
        subprocess.run([*ffmpeg, "-ac", "1", "-ar", "16000", audio_path], check=True)
        audio = smile.process_file(audio_path).to_numpy()[0]
        for frame_path in sorted(Path(directory).glob("*.bmp")):
            image: Any = cv2.imread(str(frame_path))
            faces = detector.detect(image)
            if len(faces):
                largest = max(faces, key=lambda face: face[2] * face[3])
                greyscale = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
                crops.append(
                    crop_face(greyscale, detector.compute_crop_square(largest[:4], largest[5]))
                )
    face = densenet.embed(torch.from_numpy(np.stack(crops))).mean(0) if crops else torch.zeros(1024)
    text = roberta(**tokenizer(row["text"], return_tensors="pt")).last_hidden_state[0, 0]
    return [text.numpy(), audio, face.numpy()]


def decode_frames(path: str) -> int:
    """Decode the video at FRAMES_PER_SECOND, and return the number of frames."""
    from merc.media.container import open_media
    from merc.media.frames import VideoDecoder

    with open_media(path) as media:
        times_ms = range(0, round(1000 * (media.duration or 0)), 1000 // FRAMES_PER_SECOND)
        return sum(1 for _ in VideoDecoder(media).iter_frames(times_ms))


def run_lower_bound(row: dict[str, str]) -> None:
    """Compute the audio features and decode the frames of one manifest row."""
    from merc.features.extractor import Request

    (_,) = PARAMS.resolve_extractor("audio").gather([Request(path=row["media"])]).values()
    decode_frames(row["media"])


def measure_clip_seconds(row: dict[str, str]) -> float:
    _load_models()  # before the timer starts
    start_time = time.perf_counter()
    if "--floor" in sys.argv:
        run_lower_bound(row)
    else:
        extract_clip_features(row)
    return time.perf_counter() - start_time


def main() -> None:
    with Path(sys.argv[1]).open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    stride = int(sys.argv[2])
    with ProcessPoolExecutor(count_cpu_cores()) as pool:
        durations = list(pool.map(measure_clip_seconds, rows[::stride]))
    name = "decoding and IS10 alone" if "--floor" in sys.argv else "per clip"
    print(f"{name}: {np.mean(durations) * len(rows) / count_cpu_cores():.0f} s", flush=True)


if __name__ == "__main__":
    main()
