"""Builds a study's table: its variants against the reference, or all candidates of a search."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from merc.evaluation.significance import apply_holm_correction, compute_welch_p_value
from merc.reporting.score_tables import PROTOCOL_DESCRIPTION
from merc.reporting.table import (
    Ranking,
    Table,
    format_difference,
    format_optional_scores,
    format_p_value,
)
from merc.studies.records import SEARCH_VARIANT_NAME, Outcome, StudyResult

ScoreFunction = Callable[[Outcome, str], np.ndarray | None]


def _has_stacking(study: StudyResult) -> bool:
    return any(outcome.is_stacked for outcome in study.outcomes)


def _get_score_functions(study: StudyResult) -> dict[str, ScoreFunction]:
    """Return the function behind each score column, by the prefix of the column's name."""
    if _has_stacking(study):
        return {"": Outcome.compute_f1, "network ": Outcome.compute_network_f1}
    return {"": Outcome.compute_f1}


def _describe_scores(study: StudyResult) -> str:
    if not _has_stacking(study):
        return "No network is stacked."
    description = "Weighted F1 includes stacking, and network weighted F1 is the network's alone."
    unstacked_names = [
        f"{outcome.model}, {outcome.title}"
        for outcome in study.outcomes
        if outcome.is_kept and outcome.is_unstacked_network
    ]
    if unstacked_names:
        description += f" Stacking is off for: {'; '.join(unstacked_names)}."
    return description


def _get_selection_metric(outcomes: Sequence[Outcome]) -> str:
    """Return the name of the column by which a search selected among `outcomes`."""
    # merc 0.4.0 stored no network scores, and selected by the score with stacking.
    if any(outcome.is_stacked and outcome.network_confusions for outcome in outcomes):
        return "dev network weighted F1"
    return "dev weighted F1"


def _describe_search_budget(study: StudyResult) -> str:
    """Return the cost of the study's hyperparameter searches, or "" if it has none."""
    candidates = [outcome for outcome in study.outcomes if outcome.tried is not None]
    if not candidates:
        return ""
    run_count = sum(candidate.runs for candidate in candidates)
    seconds = sum(candidate.seconds for candidate in candidates)
    description = (
        f"Search budget: {len(candidates)} candidates in {run_count} runs, and {seconds:,.0f} s "
        "of training."
    )
    runs_per_fold = sum(len(candidate.diagnostics) for candidate in candidates)
    if run_count > runs_per_fold:
        description += (
            " To avoid data leakage between folds, each fold selects its hyperparameters on its "
            "own dev split, and the test score pools those selections."
        )
    return description


def describe_best_hyperparameters(studies: Sequence[StudyResult]) -> list[str]:
    """Return a line for each search and model, with the selected overrides."""
    lines = []
    for study in studies:
        for outcome in study.outcomes:
            if (
                outcome.variant == SEARCH_VARIANT_NAME
                and outcome.is_kept
                and outcome.tried is not None
            ):
                overrides = " ".join(outcome.tried or ["its settings"])
                metric = _get_selection_metric([outcome])
                lines.append(f"{study.name}: for {outcome.model}, keep {overrides} (best {metric})")
    return lines


def _create_table(
    study: StudyResult, header: list[str], rows: list[list[str]], sentences: list[str]
) -> Table:
    """Return a study's table, whose description ends with `sentences`."""
    seed_count = len(study.outcomes[0].compute_f1("dev"))
    sentences = [PROTOCOL_DESCRIPTION, f"Seeds: {seed_count}.", _describe_scores(study), *sentences]
    score_columns = [index for index, name in enumerate(header) if name.endswith("F1")]
    return Table(
        name=f"study_{study.name}",
        title=f"Study: {study.name}",
        description=" ".join(sentences),
        header=header,
        rows=rows,
        ranking=Ranking(score_columns, scope="column and model"),
    )


def _build_search_table(study: StudyResult) -> Table:
    has_test_scores = any("test" in outcome.confusions for outcome in study.outcomes)
    score_functions = _get_score_functions(study)
    header = ["model", "settings"]
    header += [f"dev {prefix}weighted F1" for prefix in score_functions]
    header.append("choice")
    if has_test_scores:
        header += [f"test {prefix}weighted F1" for prefix in score_functions]

    def format_scores(outcome: Outcome, split: str) -> list[str]:
        return [format_optional_scores(score(outcome, split)) for score in score_functions.values()]

    rows = []
    for outcome in study.outcomes:
        row = [outcome.model, " ".join(outcome.tried or []), *format_scores(outcome, "dev")]
        row.append("kept" if outcome.is_kept else "")
        if has_test_scores and outcome.is_kept:
            row += format_scores(outcome, "test")
        rows.append(row + [""] * (len(header) - len(row)))
    metric = _get_selection_metric(study.outcomes)
    sentences = [
        f"The hyperparameters with the best {metric} are selected, and only their test score is "
        "shown.",
        _describe_search_budget(study),
    ]
    return _create_table(study, header, rows, sentences)


def _describe_variant(study: StudyResult, outcome: Outcome) -> str:
    """Return the cell of the column "what changed"."""
    if outcome is study.get_reference(outcome.model):
        return "the reference"
    changes = "; ".join(study.describe_changes(outcome))
    if study.has_effect(outcome):
        return changes
    return f"{changes} (no effect on this model)" if changes else "nothing for this model"


def _build_variant_table(study: StudyResult) -> Table:
    outcomes = [outcome for outcome in study.outcomes if outcome.is_kept]
    splits = list(outcomes[0].confusions)
    score_functions = _get_score_functions(study)
    columns = list(product(splits, score_functions))

    # Both are indexed by (row index, split, column prefix).
    differences = {}
    uncorrected_p_values = {}
    for (row_index, outcome), (split, prefix) in product(enumerate(outcomes), columns):
        variant_f1 = score_functions[prefix](outcome, split)
        reference_f1 = score_functions[prefix](study.get_reference(outcome.model), split)
        if study.has_effect(outcome) and variant_f1 is not None and reference_f1 is not None:
            key = row_index, split, prefix
            differences[key] = variant_f1.mean() - reference_f1.mean()
            uncorrected_p_values[key] = compute_welch_p_value(variant_f1, reference_f1)
    corrected_p_values = apply_holm_correction(list(uncorrected_p_values.values()))
    p_values = dict(zip(uncorrected_p_values, corrected_p_values, strict=True))

    statistics = ["weighted F1", "Δ", "p"] if differences else ["weighted F1"]
    header = ["model", "variant"]
    header += [f"{split} {prefix}{name}" for split, prefix in columns for name in statistics]
    header.append("what changed")
    rows = []
    for row_index, outcome in enumerate(outcomes):
        row = [outcome.model, outcome.title]
        for split, prefix in columns:
            row.append(format_optional_scores(score_functions[prefix](outcome, split)))
            key = row_index, split, prefix
            if key in differences:
                row += [format_difference(differences[key]), format_p_value(p_values[key])]
            elif differences:
                row += ["", ""]
        row.append(_describe_variant(study, outcome))
        rows.append(row)

    sentences = ["To avoid data leakage, select a variant by its dev score only."]
    if differences:
        sentences.append(
            "Δ and p compare a row with its model's first row. p is from Welch's t-test, with "
            "Holm's correction over this table."
        )
    search_budget = _describe_search_budget(study)
    if search_budget:
        metric = _get_selection_metric(study.outcomes)
        sentences += [f"Hyperparameters in parentheses were selected by {metric}.", search_budget]
    return _create_table(study, header, rows, sentences)


def build_study_table(study: StudyResult) -> Table:
    """Return a table with a row for each candidate of a search, or else for each variant."""
    first_outcome = study.outcomes[0]
    if first_outcome.variant == SEARCH_VARIANT_NAME and first_outcome.tried is not None:
        return _build_search_table(study)
    return _build_variant_table(study)
