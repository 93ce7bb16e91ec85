"""Compares a preset with logistic regression, on MELD's frozen text reshaped like its corpus.

merc extract MELD --out text --modalities text
python benchmarks/presets.py text custom|small|iemocap|mosei OUT [KEY=VALUE ...]
"""

import sys
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import merc
from merc.artifacts.features import get_features_path
from merc.corpora.corpus import Corpus
from merc.corpora.loading import read_stored_utterances
from merc.io.tables import read_table, write_table
from merc.settings import MODALITIES


@dataclass(frozen=True)
class CorpusShape:
    preset: str
    max_train_rows: int = 10_000
    dialogue_length: int | None = None  # None keeps MELD's dialogues and speakers
    speaker_count: int = 0  # per dialogue


SHAPES = {
    "custom": CorpusShape("custom"),
    "small": CorpusShape("custom", max_train_rows=1000),
    "iemocap": CorpusShape("iemocap", max_train_rows=5400, dialogue_length=50, speaker_count=2),
    "mosei": CorpusShape("mosei", dialogue_length=7, speaker_count=1),
}
INVERSE_REGULARIZATION_GRID = (0.001, 0.003, 0.01, 0.03, 0.1)
CLASS_WEIGHT_EXPONENTS = {"regression": 0, "regression, root_balanced": 0.5}


def reshape_corpus(source_directory: Path, shape: CorpusShape, output_directory: Path) -> None:
    """Copy an extract directory, regrouping consecutive rows into dialogues of `shape`."""
    split_sizes = Counter[str | None]()
    row_indices = []
    utterances = []
    speaker_change_count = 0
    previous_speaker = None
    for row_index, utterance in enumerate(read_stored_utterances(source_directory)):
        index_in_split = split_sizes[utterance.split]
        split_sizes[utterance.split] += 1
        if utterance.speaker != previous_speaker:
            speaker_change_count += 1
        previous_speaker = utterance.speaker
        if utterance.split == "train" and index_in_split >= shape.max_train_rows:
            continue
        if shape.dialogue_length:
            dialogue = f"{utterance.split}_{index_in_split // shape.dialogue_length}"
            speaker = str(speaker_change_count % shape.speaker_count)
            utterance = replace(utterance, dialogue=dialogue, speaker=speaker)
        row_indices.append(row_index)
        utterances.append(utterance)
    for modality in MODALITIES:
        table, header = read_table(get_features_path(source_directory, modality))
        write_table(get_features_path(output_directory, modality), table.take(row_indices), header)
    labels = merc.load_features(source_directory).labels
    Corpus(shape.preset, utterances, labels).write(output_directory)


def score_logistic_regression(features_directory: Path, exponent: float) -> tuple[float, float]:
    """Return weighted F1 on dev and test, with the regularization strength selected on dev.

    A class's weight is proportional to its row count to the power of -`exponent`.
    """
    table = merc.load_features(features_directory).table()
    train, dev, test = (table[table.split == split] for split in ("train", "dev", "test"))
    class_counts = train.label.value_counts()
    class_weights = dict((class_counts.mean() / class_counts) ** exponent)
    results = []
    for inverse_strength in INVERSE_REGULARIZATION_GRID:
        classifier = LogisticRegression(
            alpha=1 / inverse_strength, class_weight=class_weights, max_iter=1000
        )
        model = make_pipeline(StandardScaler(), classifier)
        model.fit(np.stack(train.text_vector), train.label)
        f1 = []
        for rows in (dev, test):
            predictions = model.predict(np.stack(rows.text_vector))
            f1.append(100 * f1_score(rows.label, predictions, average="weighted"))
        results.append((f1[0], f1[1]))
    return max(results, key=lambda dev_and_test: dev_and_test[0])


def main() -> None:
    source_directory, shape_name, output_directory, *overrides = sys.argv[1:]
    features_directory = Path(output_directory, "features")
    runs_directory = Path(output_directory, "runs")
    reshape_corpus(Path(source_directory), SHAPES[shape_name], features_directory)
    settings = ["train.seeds=3", "data.max_repeated_share=1", *overrides]
    merc.train(features_directory, runs_directory, settings=settings)
    for name, exponent in CLASS_WEIGHT_EXPONENTS.items():
        dev_f1, test_f1 = score_logistic_regression(features_directory, exponent)
        print(f"{name}: dev {dev_f1:.2f}, test {test_f1:.2f}")
    results = merc.evaluate(runs_directory, Path(output_directory, "report"), settings=settings)
    for model, metrics_by_split in results.items():
        for metric in ("network_weighted_f1", "weighted_f1"):
            cells = [
                f"{split} {metrics[metric]['mean']:.2f} ± {metrics[metric]['std']:.2f}"
                for split, metrics in metrics_by_split.items()
                if metrics[metric]["mean"] is not None
            ]
            print(f"{model}, {metric}:", ", ".join(cells) or "n/a")


if __name__ == "__main__":
    main()
