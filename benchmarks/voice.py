"""Measures an audio extractor's speed, and the accuracy of a linear probe on its vectors.

    python benchmarks/voice.py RAVDESS [KEY=VALUE ...]

A logistic regression classifies RAVDESS's eight emotions, in six folds of four held-out actors.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from extraction import measure_command
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from merc.hardware import count_cpu_cores
from merc.media.container import read_header_duration


def extract_audio_features(paths: list[Path], overrides: list[str]) -> tuple[np.ndarray, float]:
    """Return the (file_count, feature_dim) vectors, and the seconds that `merc extract` took."""
    with tempfile.TemporaryDirectory() as directory:
        manifest_path = f"{directory}/manifest.csv"
        manifest = pd.DataFrame({"dialogue": [path.stem for path in paths], "media": paths})
        manifest.to_csv(manifest_path, index=False)
        command = [sys.executable, "-m", "merc_flows", "extract", manifest_path, "--out", directory]
        command += ["--modalities=audio", f"--set=cache_dir={directory}/cache"]
        command += [f"--set={override}" for override in overrides]
        seconds, _ = measure_command(command)
        return np.stack(pd.read_parquet(f"{directory}/audio.parquet").vector), seconds


def main() -> None:
    paths = sorted(Path(sys.argv[1]).absolute().rglob("03-*"))  # 03 marks audio-only files
    emotions = [path.stem.split("-")[2] for path in paths]
    actors = [path.stem.split("-")[-1] for path in paths]
    vectors, seconds = extract_audio_features(paths, sys.argv[2:])
    probe = make_pipeline(StandardScaler(), LogisticRegression(alpha=100, max_iter=1000))
    accuracy = 100 * cross_val_score(probe, vectors, emotions, groups=actors, cv=GroupKFold(6))
    speed = sum(read_header_duration(path) or 0 for path in paths) / seconds / count_cpu_cores()
    print(f"Accuracy {accuracy.mean():.1f} ± {accuracy.std(ddof=1):.1f} on {len(vectors)} files.")
    print(f"merc extract: {seconds:.0f} s, which is {speed:.0f}x real time per core.")


if __name__ == "__main__":
    main()
