"""Measures the time and peak memory of every command that reads a whole corpus.

    python benchmarks/commands.py ROWS

Each row has a distinct text and a distinct short clip. The feature cache is filled with random
vectors of the real dimensions, so the times exclude the extractors, which extraction.py and text.py
measure.
"""

import csv
import os
import pickle
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from pathlib import Path

import av
import numpy as np
from extraction import DEMO_MANIFEST, measure_command, read_demo_words

from merc.artifacts.features import Feature
from merc.config.resolved import load_params
from merc.settings import Modality
from merc_flows.server import find_free_port

FEATURE_DIMS: dict[Modality, int] = {"text": 768, "audio": 1582, "face": 1024}
DIALOGUE_LENGTH = 10
SETTINGS = [
    "data.corpus=custom",
    "data.root=corpus",
    "face.detector=cascade",
    "cache_dir=cache",
    "train.seeds=1",
    "train.epochs=1",
    "models=[mlp]",
    "studies.two={models: [mlp], variants: {a: [mlp.dropout=0.1], b: [mlp.dropout=0.2]}}",
]


def remux_first_second(source_path: Path, output_path: Path) -> None:
    with av.open(str(source_path)) as source, av.open(str(output_path), "w") as output:
        streams = {
            stream.index: output.add_stream_from_template(stream) for stream in source.streams
        }
        for packet in source.demux():
            if packet.size and (packet.pts or 0) * packet.time_base < 1:
                packet.stream = streams[packet.stream_index]
                output.mux(packet)


def write_corpus(row_count: int) -> None:
    Path("corpus").mkdir()
    clip_path = Path("talk.mp4")
    remux_first_second(DEMO_MANIFEST.parent / "videos/vet.mp4", clip_path)
    clip = clip_path.read_bytes()
    words = read_demo_words()
    rng = random.Random(0)
    rows = [("dialogue", "speaker", "text", "media", "label")]
    for index in range(row_count):
        # An MP4 "free" box with the index gives each clip a different hash.
        Path(f"corpus/{index}.mp4").write_bytes(clip + b"\0\0\0\x10free" + index.to_bytes(8))
        text = " ".join(rng.choices(words, k=8))
        label = rng.choice("abcdef")
        rows.append((str(index // DIALOGUE_LENGTH), "AB"[index % 2], text, f"{index}.mp4", label))
    with Path("corpus/manifest.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def write_pickle(row_count: int) -> None:
    """Write random features in the layout of MMGCN's pickle for MELD."""
    rng = np.random.default_rng(0)
    dialogue_ids = range(row_count // DIALOGUE_LENGTH)
    turn_indices = list(range(DIALOGUE_LENGTH))
    utterance_ids = dict.fromkeys(dialogue_ids, turn_indices)
    speakers = dict.fromkeys(dialogue_ids, np.eye(9)[np.array(turn_indices) % 2])
    labels = {key: [index % 7 for index in turn_indices] for key in dialogue_ids}
    features = [
        {key: rng.random((DIALOGUE_LENGTH, feature_dim), np.float32) for key in dialogue_ids}
        for feature_dim in (600, 300, 342)
    ]
    texts = {key: ["A line."] * DIALOGUE_LENGTH for key in dialogue_ids}
    train_ids = [key for key in dialogue_ids if key % 5 != 0]
    test_ids = [key for key in dialogue_ids if key % 5 == 0]
    fields = [utterance_ids, speakers, labels, *features, texts, train_ids, test_ids, None]
    Path("features.pkl").write_bytes(pickle.dumps(fields))


def fill_cache() -> None:
    """Store a random vector for every row and modality in the feature cache."""
    rng = np.random.default_rng(0)
    face_fields = {
        "box": np.full(4, 0.25),
        "expression": np.full(8, 0.125),
        "confidence": np.array(1),
    }
    for modality, feature_dim in FEATURE_DIMS.items():
        job = load_params().extraction.create_job(modality)
        extra_fields = face_fields if modality == "face" else {}
        for shard in job.create_shards():
            vectors = rng.random((len(shard), feature_dim), np.float32)
            features = [
                Feature.from_vector(vector, None, None, **extra_fields) for vector in vectors
            ]
            job.worker.embed_and_cache(dict(zip(shard, features, strict=True)))


def benchmark_command(name: str, command: str) -> None:
    seconds, gigabytes = measure_command(command.split())
    print(f"{name}: {seconds:.1f} s, {gigabytes:.1f} GB", flush=True)


def benchmark_deployment() -> None:
    config_path = Path("prefect.toml")
    config_path.write_text(config_path.read_text().replace("4200", str(find_free_port())))
    with subprocess.Popen(
        ["merc", "serve"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as server:
        next(line for line in server.stdout or [] if "Ready" in line)
        command = "prefect deployment run extract-features/local --watch --watch-interval 1"
        benchmark_command("the deployment, all cached", command)
        server.terminate()


def benchmark_workspace(row_count: int) -> None:
    # The inputs are built in a subprocess, so that their memory is not counted as the commands'.
    with ProcessPoolExecutor(1) as executor:
        executor.submit(write_corpus, row_count).result()
        benchmark_command("merc check", "merc check corpus")
        benchmark_command("dvc repro prepare, hashing every clip", "dvc repro prepare")
        executor.submit(fill_cache).result()
        executor.submit(write_pickle, row_count).result()
    benchmark_command("merc extract, all cached", "merc extract corpus --out features")
    benchmark_deployment()
    benchmark_command("dvc repro, vectors cached, one epoch of mlp", "dvc repro")
    benchmark_command("dvc repro, nothing to do", "dvc repro")

    manifest_path = Path("corpus/manifest.csv")
    manifest_path.write_text(manifest_path.read_text("utf-8").replace(",A,", ",A,Oh ", 1), "utf-8")
    benchmark_command("dvc repro extract_text, one changed row", "dvc repro extract_text")
    with Path("corpus/0.mp4").open("ab") as file:
        file.write(b"\0\0\0\x08free")
    command = "dvc repro extract_audio extract_face"
    benchmark_command(f"{command}, one changed clip", command)

    for model in ("dmhg_leds", "match"):
        command = f"merc train features --out runs --model {model}"
        benchmark_command(f"merc train, one epoch of {model}", command)
    benchmark_command("merc evaluate, both", "merc evaluate runs --out report")
    benchmark_command("merc study, two runs of mlp", "merc study features --out study --study two")
    benchmark_command("merc inspect", "merc inspect features")
    benchmark_command("merc export", "merc export runs/match/seed-0 --out exported")
    benchmark_command("merc import", "merc import features.pkl --out imported")


def main() -> None:
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as workspace, chdir(workspace):
        options = [f"--set={setting}" for setting in SETTINGS]
        seconds, _ = measure_command(["merc", "init", ".", *options])
        print(f"merc init: {seconds:.1f} s", flush=True)
        benchmark_workspace(int(sys.argv[1]))


if __name__ == "__main__":
    main()
