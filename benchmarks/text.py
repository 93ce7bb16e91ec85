"""Compares the text features of `merc extract` with one float32 RoBERTa pass per utterance.

    python benchmarks/text.py CORPUS [--sample N] [--set KEY=VALUE]

The baseline runs on a random sample, and its time is extrapolated. The same sample checks parity.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import ftfy
import numpy as np
import pandas as pd
import torch
from extraction import measure_command

from merc.config.resolved import load_params
from merc.features.text.encoder import load_pretrained


def run_merc_extract(corpus: str, overrides: list[str]) -> tuple[pd.DataFrame, float]:
    """Return the columns `text` and `vector`, and the seconds that `merc extract` took."""
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "merc_flows", "extract", corpus, "--out", directory]
        command += ["--modalities", "text", f"--set=cache_dir={directory}/cache"]
        command += [f"--set={override}" for override in overrides]
        seconds, _ = measure_command(command)
        table = pd.read_parquet(Path(directory, "manifest.parquet"), columns=["text"])
        table["vector"] = pd.read_parquet(Path(directory, "text.parquet")).vector
    return table, seconds


def run_baseline(texts: pd.Series, overrides: list[str]) -> tuple[np.ndarray, float]:
    """Return the (text_count, feature_dim) embeddings, and the seconds without model loading."""
    tokenizer, model = load_pretrained(
        load_params(overrides, None).resolve_section("text").model_directories[0]
    )
    start_time = time.perf_counter()
    embeddings = []
    with torch.no_grad():
        for text in texts:
            tokens = tokenizer(ftfy.fix_text(text).strip(), return_tensors="pt")
            embeddings.append(model(**tokens).last_hidden_state[0, 0])
    return np.stack(embeddings), time.perf_counter() - start_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--sample", type=int, default=500)
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    table, merc_seconds = run_merc_extract(arguments.corpus, arguments.set)
    sample = table.dropna().sample(arguments.sample, random_state=0)
    expected, sample_seconds = run_baseline(sample.text, arguments.set)
    baseline_seconds = sample_seconds * len(table) / len(sample)
    mean = expected.mean(0)
    actual = np.stack(sample.vector)
    cosines = torch.cosine_similarity(torch.tensor(expected - mean), torch.tensor(actual - mean))
    print(
        f"merc extract: {merc_seconds:.0f} s. One at a time: {baseline_seconds:.0f} s. "
        f"Ratio: {baseline_seconds / merc_seconds:.1f}"
    )
    print(f"Centred cosine: median {cosines.median():.4f}, minimum {cosines.min():.4f}")


if __name__ == "__main__":
    main()
