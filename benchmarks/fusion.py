"""Ablates the modalities: trains each model with and without audio and face, and with audio noise.

python benchmarks/fusion.py FEATURES OUT WORKERS [KEY=VALUE ...]

FEATURES is an extract directory with three modalities and no unlabelled row. Each run uses one
thread.
"""

import os
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from sklearn.metrics import f1_score, log_loss

import merc
from merc.artifacts.features import EXTRACT_TABLE_FILES, get_features_path
from merc.io.tables import read_table, write_table
from merc.reporting.table import format_mean_std
from merc.settings import HELD_OUT_SPLITS
from merc.training.dataset import load_dataset
from merc.training.trained import TrainedModel

GRAPH_MODELS = ("dmhg_leds", "match")
NOISE_CONDITION = "noise for audio"
OVERRIDES_BY_CONDITION = {
    "all three": [],
    "text": ["train.modalities=[text]"],
    NOISE_CONDITION: [],
    "text and face": ["train.modalities=[text, face]"],
}


@dataclass(frozen=True)
class Experiment:
    model: str
    condition: str  # a key of OVERRIDES_BY_CONDITION
    features_directory: Path
    output_directory: Path
    overrides: list[str]


def compute_weighted_f1(target: np.ndarray, probabilities: np.ndarray) -> float:
    return 100 * f1_score(target, probabilities.argmax(1), average="weighted")


def run_experiment(experiment: Experiment) -> str:
    """Train and score all seeds, and return a row of a Markdown table."""
    bundle_directories = merc.train(
        experiment.features_directory,
        experiment.output_directory / f"{experiment.model} {experiment.condition}",
        models=experiment.model,
        settings=experiment.overrides + OVERRIDES_BY_CONDITION[experiment.condition],
        copy_encoder=False,
    )
    models = [TrainedModel(directory, "cpu") for directory in bundle_directories]
    f1_cells = []
    network_f1_cells = []
    loss_cells = []
    for split in HELD_OUT_SPLITS:
        data = load_dataset(experiment.features_directory, [split], list(models[0].bundle.widths))
        f1 = []
        network_f1 = []
        losses = []
        for model in models:
            prediction = model.predict(data)
            f1.append(compute_weighted_f1(data.target, prediction.probabilities))
            losses.append(log_loss(data.target, prediction.probabilities))
            if prediction.network_probabilities is not None:
                network_f1.append(
                    compute_weighted_f1(data.target, prediction.network_probabilities)
                )
        f1_cells.append(format_mean_std(np.array(f1)))
        network_f1_cells.append(format_mean_std(np.array(network_f1)) if network_f1 else "n/a")
        loss_cells.append(format_mean_std(np.array(losses), decimals=3))
    cells = " | ".join([*f1_cells, *network_f1_cells, *loss_cells])
    return f"| `{experiment.model}` | {experiment.condition} | {cells} |"


def write_noise_features(features_directory: Path, output_directory: Path) -> None:
    """Copy an extract directory, and replace each audio vector with Gaussian noise."""
    output_directory.mkdir(parents=True, exist_ok=True)
    for name in EXTRACT_TABLE_FILES:
        shutil.copyfile(features_directory / name, output_directory / name)
    audio_path = get_features_path(output_directory, "audio")
    table, header = read_table(audio_path)
    rng = np.random.default_rng(0)
    noise = [
        rng.normal(size=len(vector)) if vector else vector for vector in table["vector"].to_pylist()
    ]
    column = pa.array(noise, table["vector"].type)
    table = table.set_column(table.column_names.index("vector"), "vector", column)
    write_table(audio_path, table, header)


def main() -> None:
    features_directory, output_directory = map(Path, sys.argv[1:3])
    worker_count = int(sys.argv[3])
    overrides = sys.argv[4:]
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"  # limits each worker to one core
    noise_directory = output_directory / "noise"
    write_noise_features(features_directory, noise_directory)

    pairs = [("late_fusion", "all three"), ("late_fusion", "text")]
    pairs += [(model, condition) for condition in OVERRIDES_BY_CONDITION for model in GRAPH_MODELS]
    experiments = []
    for model, condition in pairs:
        directory = noise_directory if condition == NOISE_CONDITION else features_directory
        experiments.append(Experiment(model, condition, directory, output_directory, overrides))
    metrics = ("Weighted F1", "Network weighted F1", "Log loss")
    print("| Model | Inputs |", *(f"{metric}, dev | test |" for metric in metrics))
    with ProcessPoolExecutor(worker_count) as pool:
        for row in pool.map(run_experiment, experiments):
            print(row, flush=True)


if __name__ == "__main__":
    main()
