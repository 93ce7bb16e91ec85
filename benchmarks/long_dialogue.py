"""Measures time and peak memory of training and prediction on long dialogues.

    python benchmarks/long_dialogue.py UTTERANCES MODEL

The models have their published sizes for IEMOCAP. The features are random vectors of the real
dimensions, in two train dialogues, one dev dialogue and one test dialogue.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

from random_features import PUBLISHED_SIZE_OVERRIDES, write_random_features

import merc
from merc.config.resolved import load_params
from merc.settings import MODALITIES, SPLITS
from merc.training.dataset import load_dataset
from merc.training.trained import TrainedModel

FEATURE_DIMS = (1024, 1582, 1024)  # text, audio and face


def main() -> None:
    dialogue_length = int(sys.argv[1])
    model_name = sys.argv[2]
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        dialogues = [(dialogue_length, split) for split in (SPLITS[0], *SPLITS)]
        write_random_features(directory, "iemocap", dialogues, FEATURE_DIMS)
        overrides = [f"cache_dir={directory}", "device=cpu", "train.seeds=1", "train.epochs=1"]
        params = load_params(overrides, None).merge_values(PUBLISHED_SIZE_OVERRIDES)
        start_time = time.perf_counter()
        merc.train(directory, directory, models=model_name, settings=params)
        model = TrainedModel(directory / model_name / "seed-0", "cpu")
        model.predict_probabilities(load_dataset(directory, ["test"], MODALITIES))
    seconds = time.perf_counter() - start_time
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{model_name}, {dialogue_length} utterances: {seconds:.1f} s, peak {gigabytes:.2f} GB")


if __name__ == "__main__":
    main()
