"""Measures seconds per epoch and peak memory, on a corpus with the shape of MELD or IEMOCAP.

    python benchmarks/training.py meld|iemocap MODEL [KEY=VALUE ...]

It uses that corpus's preset, and random features with the dimensions of the published pickles. Use
`precision=float32` for the baseline, and `train.seeds=10 train.epochs=50` for a full run on a GPU.
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from random_features import PUBLISHED_SIZE_OVERRIDES, write_random_features

import merc
from merc.artifacts.bundle import Bundle
from merc.config.resolved import load_params
from merc.settings import Split

FEATURE_DIMS = {"meld": (1024, 300, 342), "iemocap": (1024, 1582, 342)}  # text, audio and face


def sample_dialogue_lengths(corpus: str) -> list[int]:
    """Return 1,038 lengths that total about 10,000 for MELD, or 108 that total about 5,200."""
    rng = np.random.default_rng(0)
    if corpus == "meld":
        return rng.gamma(2.6, 3.8, 1038).round().clip(1, 24).astype(int).tolist()
    return rng.gamma(8, 6, 108).round().clip(8, 110).astype(int).tolist()


def main() -> None:
    corpus, model, *overrides = sys.argv[1:]
    lengths = sample_dialogue_lengths(corpus)
    dialogues: list[tuple[int, Split]] = [(length, "train") for length in lengths]
    dialogues += [(length, "dev") for length in lengths[: len(lengths) // 9]]
    feature_dims = FEATURE_DIMS[corpus]
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        # A subprocess writes the features, so that their memory is not counted as training's.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_random_features, directory, corpus, dialogues, feature_dims).result()
        settings = [f"cache_dir={directory}", "train.seeds=1", "train.epochs=3", *overrides]
        start_time = time.perf_counter()
        params = load_params(settings, None).merge_values(PUBLISHED_SIZE_OVERRIDES)
        merc.train(directory, directory, models=model, settings=params)
        total_seconds = time.perf_counter() - start_time
        bundle = Bundle.read(directory / model / "seed-0")
    epoch_seconds = ", ".join(f"{record['seconds']:.2f}" for record in bundle.history[:5])
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"{model} at {corpus}'s shape on {bundle.hardware}: epochs of {epoch_seconds} s, "
        f"{total_seconds:.0f} s in total, {peak_gigabytes:.2f} GB"
    )


if __name__ == "__main__":
    main()
