"""Builds the report's tables from the results of an evaluation."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from merc.artifacts.features import MANIFEST_TABLE_FILE, get_features_path
from merc.evaluation.metrics import compute_split_confusion
from merc.evaluation.results import EvaluationResults
from merc.io.private_paths import redact_setting_paths
from merc.io.tables import read_table
from merc.reporting.published import PUBLISHED_SCORES
from merc.reporting.table import (
    NumericCell,
    Ranking,
    Table,
    format_difference,
    format_mean_std,
    format_number,
    format_optional_scores,
)
from merc.reporting.treatment import (
    describe_epoch_selection,
    describe_stacking,
    describe_treatment_differences,
)
from merc.settings import MODALITIES, SPLITS
from merc.training.metrics import compute_class_f1, compute_classification_metrics

METRIC_NAMES = {
    "accuracy": "accuracy",
    "weighted_f1": "weighted F1",
    "network_weighted_f1": "network weighted F1",
    "macro_f1": "macro F1",
}
PROTOCOL_DESCRIPTION = (
    "Values are percentages, as mean ± standard deviation over seeds, with the epoch selected on "
    "dev."
)
MAX_LISTED_LABELS = 3


def _get_text_encoder_status(extractor_metadata: Mapping[str, Any] | None) -> str:
    """Return "frozen", "fine-tuned" or "none", or "as supplied" if merc did not run the encoder."""
    if not extractor_metadata:
        return "none"
    if "finetune" not in extractor_metadata:
        return "as supplied"
    return "fine-tuned" if extractor_metadata["finetune"] else "frozen"


def describe_text_encoder(extractor_metadata: dict[str, Any] | None) -> str:
    """Return a caption's sentence on the text encoder, or "" if there are no text features."""
    public_metadata = redact_setting_paths(extractor_metadata)
    if not public_metadata:
        return ""
    if "finetune" not in public_metadata:
        return "The text features were supplied, and their encoder may be frozen or fine-tuned."
    status = _get_text_encoder_status(public_metadata)
    return f"The text encoder is {public_metadata.get('model')}, {status}."


def _append_seed_count(name: str, seed_count: int, total_seed_count: int) -> str:
    """Return `name`, followed by the number of seeds unless it applies to all of them."""
    if seed_count == total_seed_count:
        return name
    return f"{name} ({seed_count} of {total_seed_count} seeds)"


def describe_unpredicted_labels(results: EvaluationResults, model: str) -> str:
    """List the labels that `model` never predicts on the reported split. Return "" if none."""
    seed_counts = Counter(results.find_unpredicted_labels(model))
    description = ", ".join(
        _append_seed_count(label, seed_count, len(results.runs[model]))
        for label, seed_count in seed_counts.most_common(MAX_LISTED_LABELS)
    )
    if len(seed_counts) > MAX_LISTED_LABELS:
        description += f" and {len(seed_counts) - MAX_LISTED_LABELS} more"
    return description


def _append_column(table: Table, name: str, cells: list[str]) -> Table:
    """Return `table` with another column, or unchanged if all `cells` are empty."""
    if not any(cells):
        return table
    rows = [[*row, cell] for row, cell in zip_longest(table.rows, cells, fillvalue="")]
    return replace(table, header=[*table.header, name], rows=rows)


def _describe_main_scores(results: EvaluationResults) -> str:
    sentences = [
        PROTOCOL_DESCRIPTION,
        f"Scores are {describe_stacking(results)}.",
        "Network weighted F1 is the score of the network alone, without merc's stacking.",
        describe_epoch_selection(results),
    ]
    if results.fold_count:
        sentences.append(
            f"Predictions are pooled over {results.fold_count} cross-validation folds."
        )
    return " ".join(filter(None, sentences))


def _find_majority_label(results: EvaluationResults) -> str | None:
    """Return the most frequent label in train or, with cross-validation, in the whole corpus."""
    manifest, _ = read_table(results.features_directory / MANIFEST_TABLE_FILE, ["label", "split"])
    label_counts = Counter(
        row["label"]
        for row in manifest.to_pylist()
        if (row["split"] == "train" or results.fold_count) and row["label"] in results.data.labels
    )
    return label_counts.most_common(1)[0][0] if label_counts else None


def _build_baseline_row(results: EvaluationResults, label: str) -> list[str]:
    """Return the main table's row for a baseline that always predicts `label`."""
    data = results.data
    probabilities = np.tile(np.array(data.labels) == label, (len(data.target), 1))
    row = [f"always {label}", ""]
    for split in results.splits:
        split_scores = compute_classification_metrics(
            compute_split_confusion(data, probabilities, split)
        )
        row += [format_number(float(split_scores.get(metric, np.nan))) for metric in METRIC_NAMES]
    return row


def build_score_table(results: EvaluationResults) -> Table:
    """Return the main table, with a row for each model and for the majority class baseline."""
    header = ["model", "seeds"]
    for split in results.splits:
        header += [f"{split} {name}" for name in METRIC_NAMES.values()]
    rows = []
    for model, runs in results.runs.items():
        row = [model, format_number(len(runs), "d")]
        for split in results.splits:
            values_by_metric = compute_classification_metrics(
                results.compute_confusions(model, split)
            ) | {"network_weighted_f1": results.compute_network_f1(model, split)}
            row += [format_optional_scores(values_by_metric[metric]) for metric in METRIC_NAMES]
        rows.append(row)
    majority_label = _find_majority_label(results)
    if majority_label is not None:
        rows.append(_build_baseline_row(results, majority_label))
    ranking = Ranking(range(2, len(header)))
    table = Table("scores", "Scores", _describe_main_scores(results), header, rows, ranking)

    encoder_statuses = [
        _get_text_encoder_status(runs[0].bundle.extractors.get("text"))
        for runs in results.runs.values()
    ]
    unpredicted_labels = [describe_unpredicted_labels(results, model) for model in results.runs]
    table = _append_column(table, "unequal treatment", describe_treatment_differences(results))
    table = _append_column(table, "text", encoder_statuses)
    return _append_column(table, f"never predicted on {results.reported_split}", unpredicted_labels)


def build_log_loss_table(results: EvaluationResults) -> Table:
    """Return the table of each model's log loss on each split."""
    rows = []
    for model in results.runs:
        losses = [results.compute_log_loss(model, split) for split in results.splits]
        rows.append([model, *(format_mean_std(values, decimals=3) for values in losses)])
    description = (
        "The negative log probability of the true label, as mean ± standard deviation over seeds. "
        "Lower is better. Log loss shows improvements that are too small to change F1. "
        f"Scores are {describe_stacking(results)}."
    )
    header = ["model", *results.splits]
    ranking = Ranking(range(1, len(header)), lower_is_better=True)
    return Table("log_loss", "Log loss", description, header, rows, ranking)


def build_stacking_tables(results: EvaluationResults) -> list[Table]:
    """Return the table of stacking weights, or an empty list if no model has any."""
    terms = ["network", *MODALITIES, "before", "after"]
    rows = []
    for model, runs in results.runs.items():
        records = [bundle.best_epoch_metrics for run in runs for bundle in run.bundles]
        if "mix_prior" not in records[0]:
            continue
        row = [model]
        for term in terms:
            key = f"mix_{term}"
            if key in records[0]:
                row.append(format_mean_std(np.array([record[key] for record in records])))
            else:
                row.append("")
        rows.append(row)
    if not rows:
        return []
    description = (
        "The stacking weight of each term's log odds, fitted on dev. A term with a weight near 0 "
        "contributes nothing. Before and after are the same speaker's previous and next turns. "
        "Stacking is merc's addition, and neither paper uses it. To avoid data leakage, each of "
        "five dev folds is scored with weights fitted on the other four."
    )
    return [Table("mixing", "Stacking weights", description, ["model", *terms], rows)]


def _describe_models_missing_labels(results: EvaluationResults) -> list[str]:
    """Return a table cell per label, with the models that never predict it."""
    models_by_label: dict[str, list[str]] = {label: [] for label in results.data.labels}
    for model, runs in results.runs.items():
        for label, seed_count in results.find_unpredicted_labels(model).items():
            models_by_label[label].append(_append_seed_count(model, seed_count, len(runs)))
    return [", ".join(models) for models in models_by_label.values()]


def build_per_class_table(results: EvaluationResults) -> Table:
    """Return the table of each class's support and F1 on the reported split."""
    split = results.reported_split
    confusions = [results.compute_confusions(model, split) for model in results.runs]
    support = confusions[0][0].sum(1)
    f1_by_model = [compute_class_f1(matrices) for matrices in confusions]
    rows = []
    for index, label in enumerate(results.data.labels):
        row = [label, format_number(support[index], ",")]
        for f1 in f1_by_model:
            row.append(format_optional_scores(f1[:, index] if support[index] else None))
        rows.append(row)
    header = ["label", "support", *results.runs]
    description = f"{PROTOCOL_DESCRIPTION} Scores are {describe_stacking(results)}."
    if not support.all():
        description += f" A class without {split} rows has no F1, and macro F1 excludes it."
    ranking = Ranking(range(2, len(header)), scope="row")
    table = Table("per_class", f"F1 per class on {split}", description, header, rows, ranking)
    return _append_column(table, "never predicted by", _describe_models_missing_labels(results))


def build_test_selection_table(results: EvaluationResults) -> Table:
    """Return the table that shows how much selecting the epoch on test inflates the test F1."""
    rows = []
    for model, runs in results.runs.items():
        dev_selected_f1 = results.compute_network_f1(model, "test")
        if dev_selected_f1 is None:
            dev_selected_f1 = results.compute_f1(model, "test")
        best_confusions = np.array([run.best_test_confusion for run in runs])
        test_selected_f1 = compute_classification_metrics(best_confusions)["weighted_f1"]
        bias = format_difference((test_selected_f1 - dev_selected_f1).mean())
        rows.append(
            [model, format_mean_std(dev_selected_f1), format_mean_std(test_selected_f1), bias]
        )
    return Table(
        name="epoch_chosen_on_test",
        title="Not a result: scores with the epoch selected on test",
        description=(
            "Weighted F1 on test of each network alone, without stacking. Selecting each seed's "
            "best epoch on test is data leakage, and inflates the score. Do not cite it."
        ),
        header=["model", "epoch chosen on dev", "epoch chosen on test (invalid)", "overstatement"],
        rows=rows,
    )


def build_cost_table(results: EvaluationResults) -> Table:
    """Return the table of each model's selected epochs, training time, memory and hardware."""
    rows = []
    for model, runs in results.runs.items():
        epochs = [record for run in runs for bundle in run.bundles for record in bundle.history]
        best_epochs = ["/".join(str(bundle.best_epoch) for bundle in run.bundles) for run in runs]
        rows.append(
            [
                model,
                ", ".join(runs[0].bundle.widths),
                ", ".join(best_epochs),
                format_number(float(np.median([record["seconds"] for record in epochs]))),
                format_number(max(record["megabytes"] for record in epochs), ".0f"),
                "; ".join(sorted({run.bundle.hardware for run in runs})),
            ]
        )
    description = (
        "Time is the median duration of an epoch's training pass. Peak memory is that of the "
        "process on a CPU, and the memory that torch reserves on a GPU."
    )
    header = ["model", "modalities", "epochs chosen", "seconds per epoch", "peak MB", "hardware"]
    return Table("cost", "Training", description, header, rows)


def build_coverage_table(results: EvaluationResults) -> Table:
    """Return the table of utterance counts by modality, extraction status and split."""
    manifest, _ = read_table(results.features_directory / MANIFEST_TABLE_FILE, ["split"])
    if results.fold_count:  # a row's split depends on the fold
        split_names = ["all"]
        row_splits = ["all"] * len(manifest)
    else:
        split_names = list(SPLITS)
        row_splits = manifest["split"].to_pylist()
    split_sizes = Counter(row_splits)
    rows = []
    for modality in MODALITIES:
        features, _ = read_table(
            get_features_path(results.features_directory, modality), ["status"]
        )
        statuses = features["status"].to_pylist()
        counts = Counter(zip(statuses, row_splits, strict=True))
        for status in sorted(set(statuses), key=lambda status: (status != "ok", status)):
            row = [modality, status]
            for split in split_names:
                count = counts[status, split]
                percent = 100 * count / max(1, split_sizes[split])
                row.append(NumericCell(f"{count:,} ({percent:.1f}%)", count, percent=percent))
            rows.append(row)
    description = "Utterances by extraction status. Only the status ok has a feature vector."
    header = ["modality", "status", *split_names]
    return Table("coverage", "Coverage of each modality", description, header, rows)


def build_published_tables(corpus: str, task: str | None) -> list[Table]:
    """Return the table of published scores, or an empty list if `corpus` and `task` have none."""
    rows = [
        [score.system, format_number(score.weighted_f1), score.protocol]
        for score in PUBLISHED_SCORES.get((corpus, task), [])
    ]
    if not rows:
        return []
    description = (
        "Weighted F1 on test as others reported it, with their own features. These scores were "
        "not measured here, and are not comparable with those above."
    )
    header = ["system", "weighted F1", "protocol"]
    return [Table("published", "Published scores", description, header, rows)]
