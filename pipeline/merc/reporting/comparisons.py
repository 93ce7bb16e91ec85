"""Compares the models' weighted F1, in tables and in the sentences of the report's summary."""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from merc.evaluation.results import EvaluationResults
from merc.evaluation.significance import (
    apply_holm_correction,
    bootstrap_weighted_f1,
    compute_confidence_interval,
    compute_welch_p_value,
)
from merc.reporting.table import (
    Ranking,
    Table,
    format_difference,
    format_interval,
    format_number,
    format_p_value,
)
from merc.reporting.treatment import describe_stacking

SIGNIFICANCE_LEVEL = 0.05
MIN_BOOTSTRAP_DIALOGUES = 10  # with fewer, the confidence interval is far too narrow


@dataclass(frozen=True)
class ModelComparison:
    """Pairwise statistics of weighted F1 on the reported split, over all seeds of each model."""

    results: EvaluationResults
    dialogue_count: int  # of the dialogues with a labelled row
    mean_f1: dict[str, float]  # by model, over seeds
    bootstrap_f1: dict[str, np.ndarray]  # by model: (sample_count,), averaged over seeds
    p_values: dict[tuple[str, str], tuple[float, float]]  # by pair: uncorrected and corrected

    @classmethod
    def from_results(cls, results: EvaluationResults, sample_count: int) -> Self:
        """Run the significance tests, and a bootstrap with `sample_count` resamples."""
        split = results.reported_split
        data = results.data
        mask = (data.split == split) & (data.target >= 0)
        bootstrap_f1 = {}
        for model, runs in results.runs.items():
            predictions = [run.probabilities[mask].argmax(1) for run in runs]
            f1_samples = bootstrap_weighted_f1(
                data.dialogue[mask], data.target[mask], predictions, len(data.labels), sample_count
            )
            bootstrap_f1[model] = f1_samples.mean(1)
        f1 = {model: results.compute_f1(model, split) for model in results.runs}
        pairs = list(combinations(results.runs, 2))
        uncorrected = [compute_welch_p_value(f1[first], f1[second]) for first, second in pairs]
        p_value_pairs = zip(uncorrected, apply_holm_correction(uncorrected), strict=True)
        return cls(
            results=results,
            dialogue_count=len(set(data.dialogue[mask])),
            mean_f1={model: values.mean() for model, values in f1.items()},
            bootstrap_f1=bootstrap_f1,
            p_values=dict(zip(pairs, p_value_pairs, strict=True)),
        )

    def rank_models(self) -> list[str]:
        """Return the models in descending order of mean dev F1, or test F1 if dev has no labels."""
        split = self.results.splits[0]
        return sorted(
            self.results.runs, key=lambda model: -self.results.compute_f1(model, split).mean()
        )

    def build_tables(self, name_prefix: str = "") -> list[Table]:
        """Return the table of confidence intervals and, with several models, of differences."""
        tables = [self._build_interval_table(f"{name_prefix}intervals")]
        if self.p_values:
            tables.append(self._build_difference_table(f"{name_prefix}comparisons"))
        return tables

    def summarize(self, subject_prefix: str = "") -> list[str]:
        """Return sentences on the best model on dev, whose name follows `subject_prefix`."""
        if "dev" not in self.results.splits:
            return ["The dev split has no labels, so no model is selected."]
        best_model, *other_models = self.rank_models()
        subject = subject_prefix + best_model
        dev_f1 = self.results.compute_f1(best_model, "dev").mean()
        test_sentence = self._describe_test_score(best_model)
        if not other_models:
            return [f"{subject} has a weighted F1 of {dev_f1:.2f} on dev.", test_sentence]

        second_model = other_models[0]
        second_dev_f1 = self.results.compute_f1(second_model, "dev").mean()
        verb = "leads" if dev_f1 > second_dev_f1 else "shares the lead"
        difference = self.mean_f1[best_model] - self.mean_f1[second_model]
        if difference >= 0:
            relation = f"above {second_model}"
        else:
            relation = f"below {second_model}, so the order reverses"
        return [
            f"{subject} {verb} on dev, with a weighted F1 of {dev_f1:.2f}. Next is "
            f"{second_model}, with {second_dev_f1:.2f}.",
            f"{test_sentence} Its score is {abs(difference):.2f} points {relation}.",
            self._describe_significance(best_model, second_model),
        ]

    def _compute_difference_interval(self, first: str, second: str) -> tuple[float, float]:
        return compute_confidence_interval(self.bootstrap_f1[first] - self.bootstrap_f1[second])

    def _describe_bootstrap(self) -> str:
        if self.dialogue_count == 1:
            return "The split has one dialogue, so there is no confidence interval."
        sample_count = len(next(iter(self.bootstrap_f1.values())))
        description = (
            f"The 95% confidence interval is from {sample_count:,} bootstrap resamples of the "
            f"split's {self.dialogue_count} dialogues"
        )
        if self.dialogue_count < MIN_BOOTSTRAP_DIALOGUES:
            description += ", which are too few for a reliable interval"
        return f"{description}."

    def _build_interval_table(self, name: str) -> Table:
        rows: list[list[str]] = []
        for model, f1_samples in self.bootstrap_f1.items():
            interval = format_interval(*compute_confidence_interval(f1_samples))
            rows.append([model, format_number(self.mean_f1[model]), interval])
        split = self.results.reported_split
        stacking = describe_stacking(self.results)
        return Table(
            name=name,
            title=f"Weighted F1 on {split} {stacking}, with bootstrap confidence intervals",
            description=f"Scores are means over seeds. {self._describe_bootstrap()}",
            header=["model", "weighted F1", "95% interval"],
            rows=rows,
            ranking=Ranking([1]),
        )

    def _build_difference_table(self, name: str) -> Table:
        rows = []
        for (first, second), p_values in self.p_values.items():
            difference = format_difference(self.mean_f1[first] - self.mean_f1[second])
            interval = format_interval(*self._compute_difference_interval(first, second))
            rows.append([first, second, difference, interval, *map(format_p_value, p_values)])
        split = self.results.reported_split
        return Table(
            name=name,
            title=f"Differences in weighted F1 on {split}, {describe_stacking(self.results)}",
            description=(
                "Δ is the first model's score minus the second's. p is from Welch's two-sided "
                "t-test over all seeds of both, with Holm's correction over this table. "
                f"{self._describe_bootstrap()}"
            ),
            header=["first", "second", "Δ", "95% interval", "p", "p, corrected"],
            rows=rows,
        )

    def _describe_test_score(self, model: str) -> str:
        if self.results.reported_split != "test":
            return "There is no labelled test split, and dev scores are optimistically biased."
        sentence = f"On test it scores {self.mean_f1[model]:.2f}"
        low, high = compute_confidence_interval(self.bootstrap_f1[model])
        if not math.isnan(low):
            sentence += f" (95% interval {low:.2f} to {high:.2f})"
        return f"{sentence}."

    def _describe_significance(self, first: str, second: str) -> str:
        """Return a sentence on whether the difference passes both the t-test and the bootstrap."""
        pair = (first, second) if (first, second) in self.p_values else (second, first)
        _, p_value = self.p_values[pair]
        low, high = self._compute_difference_interval(first, second)
        statistics = []
        if not math.isnan(p_value):
            statistics.append(f"corrected p {format_p_value(p_value)}")
        if not math.isnan(low):
            statistics.append(f"95% interval {low:+.2f} to {high:+.2f}")
        evidence = "; ".join(statistics)

        if p_value >= SIGNIFICANCE_LEVEL:
            return f"The difference is not significant: it is within seed noise ({evidence})."
        if low <= 0 <= high:
            return (
                "The difference is not significant: it is within the noise from sampling "
                f"dialogues ({evidence})."
            )
        if math.isnan(p_value):
            return "The difference cannot be tested without several seeds whose scores vary."
        if self.dialogue_count < MIN_BOOTSTRAP_DIALOGUES:
            return (
                "The difference cannot be tested with fewer than "
                f"{MIN_BOOTSTRAP_DIALOGUES} dialogues."
            )
        return (
            "The difference is significant: it is beyond noise from seeds and from sampling "
            f"dialogues ({evidence})."
        )


def compare_models(
    results: EvaluationResults, sample_count: int
) -> tuple[list[Table], list[str], str]:
    """Return the comparison tables, the summary's lines, and the best model on dev.

    If any model is stacked, the networks are also compared alone, since stacking can create or
    hide a difference.

    Args:
        results: The predictions of all models.
        sample_count: The number of bootstrap resamples.
    """
    comparison = ModelComparison.from_results(results, sample_count)
    best_model = comparison.rank_models()[0]
    tables = comparison.build_tables()
    if not results.stacked_models:
        return tables, comparison.summarize(), best_model
    network_comparison = ModelComparison.from_results(results.remove_stacking(), sample_count)
    tables += network_comparison.build_tables("network_")
    stacking = describe_stacking(results)
    summary = comparison.summarize(f"{stacking[0].upper()}{stacking[1:]}, ")
    if "dev" in results.splits:
        summary += network_comparison.summarize("Without stacking, the network ")
    return tables, summary, best_model
