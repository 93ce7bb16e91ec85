"""Performs dialogues.txt and writes the demo's manifest and videos."""

import argparse
import csv
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from pathlib import Path

import av
import numpy as np

from .faces import EXPRESSIONS, HEIGHT, LOOKS, WIDTH, Expression, Image, portrait, pose
from .script import LABELS, Dialogue, Turn, read_dialogues
from .voices import SAMPLE_RATE, VOICES, Samples, speak

HERE = Path(__file__).parent
SEED = 0
FRAME_RATE = 10
HOP = SAMPLE_RATE // FRAME_RATE  # samples per frame
LEAD_IN = 2  # frames of silence before a speaker begins
MISLEADING_SHARE = 0.22
WALLS = ((176, 196, 208), (206, 198, 176), (178, 200, 180), (202, 184, 190))
COLUMNS = ("id", "dialogue", "speaker", "start", "end", "text", "media", "label", "split")


@dataclass(frozen=True)
class Shot:
    """One turn on camera, with the pauses around it. It lasts a whole number of frames."""

    turn: Turn
    actor: int
    expression: Expression
    sound: Samples
    speech_seconds: float


def shown_emotions(dialogues: list[Dialogue], rng: np.random.Generator) -> dict[Turn, str]:
    """What one modality shows in each turn: mostly the label, so that fusion has work to do."""
    shown = {}
    # An exact share per split, since chance alone would make one small split much harder.
    for split in dict.fromkeys(dialogue.split for dialogue in dialogues):
        turns = [turn for each in dialogues if each.split == split for turn in each.turns]
        for turn, rank in zip(turns, rng.permutation(len(turns)), strict=True):
            others = [label for label in LABELS if label != turn.label]
            misleads = rank < MISLEADING_SHARE * len(turns)
            shown[turn] = str(rng.choice(others)) if misleads else turn.label
    return shown


def perform(turn: Turn, actor: int, face: str, voice: str, rng: np.random.Generator) -> Shot:
    speech = speak(turn.text, VOICES[actor], voice, rng)
    frames = LEAD_IN + len(speech) // HOP + int(rng.integers(2, 4))
    sound = np.zeros(frames * HOP, np.float32)
    sound[LEAD_IN * HOP :][: len(speech)] = speech
    rest, full = np.array(astuple(Expression())), np.array(astuple(EXPRESSIONS[face]))
    expression = Expression(*(rest + rng.uniform(0.8, 1.1) * (full - rest)))
    return Shot(turn, actor, expression, sound, len(speech) / SAMPLE_RATE)


def film(shots: list[Shot], rng: np.random.Generator) -> Iterator[Image]:
    wall = WALLS[rng.integers(len(WALLS))]
    for shot in shots:
        mouths = [portrait(LOOKS[shot.actor], shot.expression, wall, gap) for gap in (0, 2, 4, 6)]
        loudness = shot.sound.reshape(-1, HOP).std(axis=1)
        openings = np.rint(loudness / loudness.max() * (len(mouths) - 1)).astype(int)
        phase = rng.uniform(0, 2 * np.pi)
        for index, opening in enumerate(openings):
            yield pose(mouths[opening], index / FRAME_RATE, phase)


def write_video(path: Path, images: Iterable[Image], sound: Samples) -> None:
    with av.open(path, "w", options={"movflags": "+faststart"}) as container:
        # One thread, because x264's output depends on the number of threads.
        options = {"crf": "28", "preset": "slow", "threads": "1"}
        video = container.add_stream("libx264", rate=FRAME_RATE, options=options)
        assert isinstance(video, av.VideoStream)
        codec = video.codec_context
        codec.width, codec.height, codec.pix_fmt = WIDTH, HEIGHT, "yuv420p"
        coder = {"aac_coder": "fast"}  # the others can hang after digital silence
        audio = container.add_stream("aac", 16_000, coder, layout="mono", bit_rate=24_000)
        assert isinstance(audio, av.AudioStream)
        for image in images:
            container.mux(video.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(video.encode())
        frame = av.AudioFrame.from_ndarray(sound[None].clip(-1, 1), format="fltp", layout="mono")
        frame.sample_rate, frame.pts = SAMPLE_RATE, 0
        container.mux(audio.encode(frame))
        container.mux(audio.encode())


def manifest_rows(dialogue: Dialogue, shots: list[Shot], media: str) -> Iterator[dict[str, str]]:
    start = LEAD_IN / FRAME_RATE
    for number, shot in enumerate(shots, 1):
        yield {
            "id": f"{dialogue.name}-{number:02}",
            "dialogue": dialogue.name,
            "speaker": shot.turn.speaker,
            "start": f"{start:.2f}",
            "end": f"{start + shot.speech_seconds:.2f}",
            "text": shot.turn.text,
            "media": media,
            "label": shot.turn.label,
            "split": dialogue.split,
        }
        start += len(shot.sound) / SAMPLE_RATE


def generate(out: Path) -> None:
    rng = np.random.default_rng(SEED)
    dialogues = read_dialogues(HERE / "dialogues.txt")
    faces, voices = shown_emotions(dialogues, rng), shown_emotions(dialogues, rng)
    (out / "videos").mkdir(parents=True, exist_ok=True)
    rows: list[dict[str, str]] = []
    for dialogue in dialogues:
        cast = dict(zip(dialogue.speakers, rng.permutation(len(LOOKS)).tolist(), strict=False))
        shots = [
            perform(turn, cast[turn.speaker], faces[turn], voices[turn], rng)
            for turn in dialogue.turns
        ]
        media = f"videos/{dialogue.name}.mp4"
        write_video(out / media, film(shots, rng), np.concatenate([shot.sound for shot in shots]))
        rows.extend(manifest_rows(dialogue, shots, media))
    with (out / "manifest.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=HERE.parent / "demo")
    arguments = parser.parse_args()
    if not shutil.which("espeak-ng"):
        parser.error("espeak-ng is not installed; on Debian: apt-get install espeak-ng")
    generate(arguments.out)
