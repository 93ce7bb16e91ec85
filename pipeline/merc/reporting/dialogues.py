"""Dialogue-level parts of the report: the emotion shift table and the page's utterance data."""

from typing import Any

import numpy as np

from merc.artifacts.features import MANIFEST_TABLE_FILE
from merc.evaluation.results import EvaluationResults
from merc.io.tables import read_table
from merc.reporting.score_tables import PROTOCOL_DESCRIPTION
from merc.reporting.table import Ranking, Table, format_mean_std, format_number
from merc.reporting.treatment import describe_stacking
from merc.training.metrics import compute_classification_metrics, compute_confusion_matrix

TRANSITIONS = ("shift", "stay")


def _read_dialogue_rows(results: EvaluationResults) -> list[dict[str, Any]]:
    """Return all manifest rows of the dialogues that have a scored row, in manifest order."""
    columns = ["id", "dialogue", "speaker", "text", "label"]
    manifest, _ = read_table(results.features_directory / MANIFEST_TABLE_FILE, columns)
    scored_dialogues = set(results.data.table["dialogue"].to_pylist())
    return [row for row in manifest.to_pylist() if row["dialogue"] in scored_dialogues]


def _classify_transitions(results: EvaluationResults) -> np.ndarray:
    """Return "shift" or "stay" for each scored row, from its speaker's previous label.

    The value is "" if the row or the speaker's previous turn has no label.
    """
    previous_labels: dict[tuple[str, str | None], str | None] = {}
    transitions_by_id = {}
    for row in _read_dialogue_rows(results):
        speaker_key = row["dialogue"], row["speaker"]
        previous_label = previous_labels.get(speaker_key)
        if row["label"] and previous_label:
            transitions_by_id[row["id"]] = "stay" if previous_label == row["label"] else "shift"
        previous_labels[speaker_key] = row["label"]
    utterance_ids = results.data.table["id"].to_pylist()
    return np.array([transitions_by_id.get(utterance_id, "") for utterance_id in utterance_ids])


def build_shift_tables(results: EvaluationResults) -> list[Table]:
    """Return the table of scores by emotion shift, or an empty list if no turn qualifies."""
    data = results.data
    split = results.reported_split
    transitions = _classify_transitions(results)
    masks = {}
    for transition in TRANSITIONS:
        mask = (transitions == transition) & (data.split == split) & (data.target >= 0)
        if mask.any():
            masks[transition] = mask
    if not masks:
        return []

    rows = []
    for model, runs in results.runs.items():
        row = [model]
        for mask in masks.values():
            matrices = [
                compute_confusion_matrix(
                    data.target[mask], run.probabilities[mask].argmax(1), len(data.labels)
                )
                for run in runs
            ]
            seed_scores = compute_classification_metrics(np.stack(matrices))
            row.append(format_number(mask.sum(), ","))
            row.append(format_mean_std(seed_scores["accuracy"]))
            row.append(format_mean_std(seed_scores["weighted_f1"]))
        rows.append(row)
    header = ["model"]
    for transition in masks:
        header += [f"{transition} {name}" for name in ("turns", "accuracy", "weighted F1")]
    score_columns = [
        index for index, name in enumerate(header) if name.endswith(("accuracy", "F1"))
    ]
    description = (
        "A turn is a shift if its label differs from that of the same speaker's previous turn in "
        "the dialogue, and a stay otherwise. Turns without a labelled previous turn are excluded. "
        f"{PROTOCOL_DESCRIPTION} Scores are {describe_stacking(results)}."
    )
    title = f"Scores by emotion shift on {split}"
    return [Table("shifts", title, description, header, rows, Ranking(score_columns))]


def _anonymize_rows(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Drop text and ids, and number the dialogues and speakers, whose names can identify people."""
    dialogue_numbers: dict[str, int] = {}
    speaker_numbers_by_dialogue: dict[str, dict[str | None, int]] = {}
    anonymized_rows = []
    for row in rows:
        dialogue_number = dialogue_numbers.setdefault(row["dialogue"], len(dialogue_numbers) + 1)
        speaker_numbers = speaker_numbers_by_dialogue.setdefault(row["dialogue"], {})
        speaker_number = speaker_numbers.setdefault(row["speaker"], len(speaker_numbers) + 1)
        anonymized_rows.append(
            {
                "dialogue": f"Dialogue {dialogue_number}",
                "speaker": f"Speaker {speaker_number}",
                "label": row["label"],
            }
        )
    return anonymized_rows


def build_explorer_data(results: EvaluationResults, show_text: bool) -> dict[str, Any]:
    """Return the data of the page's confusion matrix and utterance list.

    Each split has parallel lists with one entry per scored row. With folds, an utterance has one
    such row for each fold that has it in that split. Unless `show_text` is true, the utterances
    are anonymized.
    """
    data = results.data
    rows = _read_dialogue_rows(results)
    index_by_id = {row["id"]: index for index, row in enumerate(rows)}
    utterance_indices = np.array([index_by_id[name] for name in data.table["id"].to_pylist()])
    splits = {}
    for split in results.splits:
        mask = data.split == split
        models = []
        for runs in results.runs.values():
            probabilities = np.stack([run.probabilities[mask] for run in runs], 1)
            # Truncated, so that the page's rounding to a percentage is the only rounding.
            thousandths = (1000 * probabilities.mean(1)).astype(int)
            models.append(
                {
                    "predictions": probabilities.argmax(2).tolist(),
                    "thousandths": thousandths.tolist(),
                }
            )
        splits[split] = {
            "utteranceIndices": utterance_indices[mask].tolist(),
            "folds": data.table["fold"].filter(mask).to_pylist() if results.fold_count else None,
            "models": models,
        }
    return {
        "labels": data.labels,
        "models": list(results.runs),
        "splits": splits,
        "utterances": rows if show_text else _anonymize_rows(rows),
    }
