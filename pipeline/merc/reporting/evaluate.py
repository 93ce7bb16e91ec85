"""Scores trained bundles, and writes metrics.json, the predictions, DVC's plots and the report."""

import json
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa

from merc.artifacts.features import read_manifest_metadata
from merc.artifacts.table_metadata import ManifestMetadata
from merc.errors import log
from merc.evaluation.results import EvaluationResults, Metrics, ScoringConfig, score_runs
from merc.evaluation.settings import EvaluateSettings
from merc.io.atomic import write_text
from merc.io.outputs import OutputDirectory, check_directory_writable
from merc.io.private_paths import redact_setting_paths
from merc.io.spreadsheets import to_csv
from merc.io.tables import write_table
from merc.reporting.comparisons import compare_models
from merc.reporting.dialogues import build_explorer_data, build_shift_tables
from merc.reporting.figure_rendering import ReportFigure
from merc.reporting.figures import (
    draw_confusion_matrix,
    draw_learning_curves,
    draw_model_projections,
)
from merc.reporting.provenance import describe_training_corpora
from merc.reporting.report import (
    FIGURES_DIRECTORY,
    REPORT_FILE,
    EvaluationContent,
    Section,
    build_study_sections,
    list_table_files,
    write_report,
)
from merc.reporting.score_tables import (
    build_cost_table,
    build_coverage_table,
    build_log_loss_table,
    build_per_class_table,
    build_published_tables,
    build_score_table,
    build_stacking_tables,
    build_test_selection_table,
    describe_unpredicted_labels,
)
from merc.reporting.study_tables import describe_best_hyperparameters
from merc.studies.records import StudyResult, read_studies

MANIFEST_COLUMNS = ["split", "id", "dialogue", "speaker", "start", "end", "text", "label"]
METRICS_FILE = "metrics.json"
PREDICTIONS_CSV_FILE = "predictions.csv"
PREDICTIONS_PARQUET_FILE = "predictions.parquet"
LEARNING_PLOTS_DIRECTORY = "plots/learning"
CONFUSION_PLOTS_DIRECTORY = "plots/confusion"


def _claim_output(directory: Path) -> OutputDirectory:
    """Check that `directory` is writable and has no other program's file under a main name."""
    main_files = [REPORT_FILE, METRICS_FILE, PREDICTIONS_CSV_FILE, PREDICTIONS_PARQUET_FILE]
    output = OutputDirectory(directory, "evaluate").check_writable(
        [*main_files, *list_table_files(["scores"])]
    )
    for name in (LEARNING_PLOTS_DIRECTORY, CONFUSION_PLOTS_DIRECTORY, FIGURES_DIRECTORY):
        check_directory_writable(directory / name)
    return output


def _build_prediction_table(results: EvaluationResults) -> pa.Table:
    """Return a row for each model, seed and held-out utterance."""
    data = results.data
    tables = []
    for model, runs in results.runs.items():
        for run in runs:
            probabilities = run.probabilities.astype(np.float64).round(6)
            columns: dict[str, Any] = {
                "model": [model] * len(probabilities),
                "seed": [run.bundle.seed] * len(probabilities),
            }
            if results.fold_count:
                columns["fold"] = data.table["fold"]
            for name in MANIFEST_COLUMNS:
                columns[name] = data.table[name]
            columns["prediction"] = pa.array(data.labels).take(run.probabilities.argmax(1))
            for index, label in enumerate(data.labels):
                columns[f"p_{label}"] = probabilities[:, index]
            tables.append(pa.table(columns))
    return pa.concat_tables(tables)


def _write_predictions(directory: Path, results: EvaluationResults, notice: str | None) -> None:
    predictions = _build_prediction_table(results)
    write_table(directory / PREDICTIONS_PARQUET_FILE, predictions, {"notice": notice})
    rows = zip(*(column.to_pylist() for column in predictions.columns), strict=True)
    write_text(directory / PREDICTIONS_CSV_FILE, to_csv([predictions.column_names, *rows]))


def _write_dvc_plots(directory: Path, results: EvaluationResults) -> None:
    """Write each model's mean learning curve and first seed's confusion for `dvc plots show`."""
    labels = results.data.labels
    curve_keys = "epoch", "loss", "dev_weighted_f1"
    for model, runs in results.runs.items():
        histories = [bundle.history for run in runs for bundle in run.bundles]
        curve = []
        for records in zip(*histories, strict=True):
            curve.append({key: fmean(record[key] for record in records) for key in curve_keys})
        write_text(directory / LEARNING_PLOTS_DIRECTORY / f"{model}.json", json.dumps(curve))

        matrix = results.compute_confusions(model, results.reported_split)[0]
        pairs = []
        for (true_index, predicted_index), count in np.ndenumerate(matrix):
            pair = {"label": labels[true_index], "prediction": labels[predicted_index]}
            pairs += [pair] * int(count)
        write_text(directory / CONFUSION_PLOTS_DIRECTORY / f"{model}.json", json.dumps(pairs))


def _create_explorer_section(show_text: bool) -> ReportFigure:
    """Return the section in which the page's script draws the interactive confusion matrix."""
    description = (
        "Predictions are pooled over seeds, and each row sums to 100%. Select a cell to list the "
        "utterances that any seed put in it, with the mean probabilities over seeds."
    )
    if show_text:
        description += " This page contains their text, which evaluate.show_text=false omits."
    return ReportFigure("confusion", "Confusion matrix and utterances", description)


def _build_detail_sections(
    results: EvaluationResults,
    studies: list[StudyResult],
    settings: EvaluateSettings,
    metadata: ManifestMetadata,
) -> list[Section]:
    """Return the sections that follow the main scores and the comparisons, in page order."""
    sections: list[Section] = []
    if settings.show_epoch_chosen_on_test and "test" in results.splits:
        sections.append(build_test_selection_table(results))
    sections += [
        build_log_loss_table(results),
        *build_stacking_tables(results),
        build_per_class_table(results),
        _create_explorer_section(settings.show_text),
        *build_shift_tables(results),
        *draw_model_projections(results),
        draw_learning_curves(results),
        *build_study_sections(studies, results.features_directory),
        build_cost_table(results),
        build_coverage_table(results),
        *build_published_tables(metadata.corpus, metadata.task),
    ]
    return sections


def _redact_extractor_metadata(
    metadata: dict[str, Any] | None, show_text: bool
) -> dict[str, Any] | None:
    """Return `metadata` without private paths, and without column names unless `show_text`.

    A vector table's column names can contain speaker names or words, as with one-hot encoding.
    """
    if metadata and not show_text:
        metadata = {key: value for key, value in metadata.items() if key != "columns"}
    return redact_setting_paths(metadata)


def _build_evaluation_content(
    results: EvaluationResults, summary: list[str], best_model: str, show_text: bool
) -> EvaluationContent:
    model_settings = {}
    for model, runs in results.runs.items():
        bundle = runs[0].bundle
        extractors = {
            modality: _redact_extractor_metadata(metadata, show_text)
            for modality, metadata in bundle.extractors.items()
        }
        model_settings[model] = bundle.settings | {"extractors": extractors, "code": bundle.code}
    unpredicted_labels = describe_unpredicted_labels(results, best_model)
    if unpredicted_labels:
        stacking = " with stacking" if best_model in results.stacked_models else ""
        split = results.reported_split
        sentence = f"On {split}{stacking}, {best_model} never predicts {unpredicted_labels}."
        summary = [*summary, sentence]
    return EvaluationContent(
        summary=summary,
        warnings=[warning.format_text(include_examples=show_text) for warning in results.warnings],
        model_settings=model_settings,
        confusion_figures=[draw_confusion_matrix(results, model) for model in results.runs],
        explorer_data=build_explorer_data(results, show_text) | {"bestModel": best_model},
    )


def write_evaluation(
    config: ScoringConfig, output_directory: Path, studies_directory: Path | None
) -> Metrics:
    """Score the bundles, write the report directory and log a summary.

    Args:
        config: The bundles, features and settings to evaluate.
        output_directory: The report directory.
        studies_directory: An output directory of `merc study` to include in the report.

    Returns:
        The content of metrics.json.
    """
    settings = config.settings
    studies = read_studies(studies_directory) if studies_directory else []
    output = _claim_output(output_directory)
    results = score_runs(config)
    metrics = results.compute_metrics()
    metadata = read_manifest_metadata(results.features_directory)

    training_corpora = describe_training_corpora(results)
    score_table = build_score_table(results)
    score_table = replace(score_table, description=f"{training_corpora} {score_table.description}")
    comparison_tables, summary, best_model = compare_models(results, settings.bootstrap_samples)
    summary.append(training_corpora)
    detail_sections = _build_detail_sections(results, studies, settings, metadata)
    sections = [score_table, *comparison_tables, *detail_sections]
    content = _build_evaluation_content(results, summary, best_model, settings.show_text)

    with output.stage_files() as staging_directory:
        write_report(staging_directory, results.features_directory, sections, studies, content)
        _write_predictions(staging_directory, results, metadata.notice)
        _write_dvc_plots(staging_directory, results)
        write_text(staging_directory / METRICS_FILE, json.dumps(metrics, indent=2))

    lines = [score_table.to_plain_text(), *content.summary, metadata.notice]
    lines += describe_best_hyperparameters(studies)
    log.info("\n".join(filter(None, lines)))
    for warning in results.warnings:
        log.warning(warning.format_text(include_examples=True))
    log.info(f"Report: {output_directory / REPORT_FILE}")
    return metrics
