"""Draws the figure of a study's sweeps, with one panel per model and swept key."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from merc.evaluation.metrics import compute_sample_std
from merc.reporting.figure_rendering import ReportFigure, get_series_style, measure_texts, wrap_text
from merc.reporting.figures import MAX_TITLE_LENGTH, PANEL_WIDTH_INCHES, create_panels
from merc.studies.records import Outcome, StudyResult

STACKED = "with stacking"
NETWORK = "network alone"
CONFIGURED = "as configured"
SERIES_STYLES = {
    name: get_series_style(index) for index, name in enumerate([STACKED, NETWORK, CONFIGURED])
}
SCORE_LABEL = "dev weighted F1"
MAX_VALUE_LENGTH = 24  # characters per line
AXIS_INCHES = 2.6  # the minimum length of a panel's x axis
LABEL_GAP_INCHES = 0.08


@dataclass(frozen=True)
class Sweep:
    """One model's outcomes for the values of one swept key."""

    model: str
    axis_label: str
    tick_labels: list[str]
    outcomes: list[Outcome]  # one per tick
    reference: Outcome

    @property
    def has_values_on_x_axis(self) -> bool:
        """Return whether the tick labels fit side by side."""
        label_width, _ = measure_texts(self.tick_labels)
        return (label_width + LABEL_GAP_INCHES) * len(self.tick_labels) <= AXIS_INCHES

    def compute_panel_inches(self) -> tuple[float, float]:
        axis_label_width, axis_label_height = measure_texts([self.axis_label])
        if self.has_values_on_x_axis:
            return PANEL_WIDTH_INCHES, 2.2 + axis_label_height
        label_width, label_height = measure_texts(self.tick_labels)
        axis_height = (label_height + LABEL_GAP_INCHES) * len(self.tick_labels)
        # All panels' axes are equally wide, so a narrower one would crowd the others' ticks.
        width = AXIS_INCHES + label_width + axis_label_height + 0.3
        return width, 0.6 + max(1.8, axis_height, axis_label_width)

    def list_series(self) -> list[str]:
        if all(outcome.is_stacked for outcome in self.outcomes):
            names = [STACKED]
        elif all(outcome.is_unstacked_network for outcome in self.outcomes):
            names = []
        else:
            names = [CONFIGURED]
        if any(_compute_f1(outcome, NETWORK) is not None for outcome in self.outcomes):
            names.append(NETWORK)
        return names


def _compute_f1(outcome: Outcome, series: str) -> np.ndarray | None:
    return outcome.compute_network_f1("dev") if series == NETWORK else outcome.compute_f1("dev")


def _collect_sweeps(study: StudyResult) -> list[Sweep]:
    """Return the sweeps in which at least one value has an effect on the model."""
    groups: dict[tuple[str, str], dict[str, Outcome]] = {}
    for outcome in study.outcomes:
        if outcome.swept:
            keys, value = outcome.swept
            groups.setdefault((outcome.model, keys), {})[value] = outcome
    return [
        Sweep(
            model,
            wrap_text(keys.replace(f"{model}.", ""), MAX_TITLE_LENGTH),
            [wrap_text(value.replace('"', ""), MAX_VALUE_LENGTH) for value in outcomes],
            list(outcomes.values()),
            study.get_reference(model),
        )
        for (model, keys), outcomes in groups.items()
        if any(map(study.has_effect, outcomes.values()))
    ]


def _plot_sweep(axes: Any, sweep: Sweep, is_single_series: bool) -> None:
    """Plot the mean and standard deviation over seeds, and the reference as a dashed line."""
    has_values_on_x_axis = sweep.has_values_on_x_axis
    indices = np.arange(len(sweep.outcomes))
    for series in sweep.list_series():
        scores = [_compute_f1(outcome, series) for outcome in sweep.outcomes]
        means = [np.nan if f1 is None else f1.mean() for f1 in scores]
        deviations = [np.nan if f1 is None else compute_sample_std(f1) for f1 in scores]
        style = get_series_style(0) if is_single_series else SERIES_STYLES[series]
        if has_values_on_x_axis:
            axes.errorbar(indices, means, yerr=deviations, capsize=3, **style)
        else:
            axes.errorbar(means, indices, xerr=deviations, capsize=3, linestyle="", **style)
        reference_f1 = _compute_f1(sweep.reference, series)
        if reference_f1 is not None:
            draw_line = axes.axhline if has_values_on_x_axis else axes.axvline
            draw_line(reference_f1.mean(), color=style["color"], linestyle="--", linewidth=1)
    if has_values_on_x_axis:
        axes.set_xticks(indices, sweep.tick_labels)
        axes.set(xlabel=sweep.axis_label, ylabel=SCORE_LABEL, xlim=(-0.5, len(indices) - 0.5))
    else:
        axes.set_yticks(indices, sweep.tick_labels)
        axes.set(xlabel=SCORE_LABEL, ylabel=sweep.axis_label, ylim=(len(indices) - 0.5, -0.5))
        axes.locator_params(axis="x", nbins=4)


def draw_sweeps(study: StudyResult) -> list[ReportFigure]:
    """Return the figure of `study`'s sweeps, or an empty list if none has an effect."""
    sweeps = _collect_sweeps(study)
    if not sweeps:
        return []
    description = (
        "Weighted F1 on dev, mean ± standard deviation over seeds. A dashed line marks the "
        "reference."
    )
    output = ReportFigure(f"study_{study.name}", f"Sensitivity: {study.name}", description)
    legend = {}
    if any(outcome.is_stacked for sweep in sweeps for outcome in sweep.outcomes):
        legend = {name: SERIES_STYLES[name] for sweep in sweeps for name in sweep.list_series()}
    widths, heights = zip(*(sweep.compute_panel_inches() for sweep in sweeps), strict=True)
    titles = [sweep.model for sweep in sweeps]
    labels = [label for sweep in sweeps for label in (sweep.axis_label, *sweep.tick_labels)]
    with create_panels(output, titles, (max(widths), max(heights)), legend, labels) as panels:
        for axes, sweep in zip(panels, sweeps, strict=True):
            _plot_sweep(axes, sweep, is_single_series=not legend)
    return [output]
