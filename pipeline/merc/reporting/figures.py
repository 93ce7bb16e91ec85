"""Draws the report's confusion matrices, t-SNE projections and learning curves."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from merc.evaluation.projections import INPUT_PROJECTION_NAME, Projection
from merc.evaluation.results import EvaluationResults
from merc.reporting.figure_rendering import (
    LINE_STYLES,
    ReportFigure,
    get_series_style,
    measure_texts,
    render_figure,
    wrap_text,
)
from merc.reporting.treatment import describe_epoch_selection
from merc.studies.records import StudyResult

MAX_PANEL_COLUMNS = 3
PANEL_WIDTH_INCHES = 3.6
MAX_TITLE_LENGTH = 36  # characters per line
TITLE_SCALE = 1.2  # of a title's font size, relative to that of other text

# A confusion matrix with more classes or longer labels has numbered columns.
MAX_NAMED_COLUMN_COUNT = 12
MAX_COLUMN_NAME_LENGTH = 12


@contextmanager
def create_panels(
    output: ReportFigure,
    titles: Sequence[str],
    panel_inches: tuple[float, float],
    legend: Mapping[str, dict[str, Any]],
    axis_labels: Sequence[str] = (),
) -> Iterator[list[Any]]:
    """Yield one Axes per title, in a grid that is enlarged to fit the titles and the legend.

    Args:
        output: Receives the rendered files.
        titles: The panels' titles.
        panel_inches: A panel's minimum width, and its height without the title.
        legend: The Line2D properties of each legend entry, by name.
        axis_labels: Other text in the figure that may need a fallback font.
    """
    titles = [wrap_text(title, MAX_TITLE_LENGTH) for title in titles]
    names = [wrap_text(name) for name in legend]
    title_width, title_height = (TITLE_SCALE * size for size in measure_texts(titles))
    name_width, name_height = measure_texts(names)
    entry_width = name_width + 0.7
    column_count = 2 if len(titles) == 4 else min(len(titles), MAX_PANEL_COLUMNS)
    row_count = math.ceil(len(titles) / column_count)
    width = max(column_count * max(panel_inches[0], title_width + 0.8), entry_width)
    legend_column_count = int(width / entry_width)
    legend_height = (name_height + 0.06) * math.ceil(len(names) / legend_column_count)
    height = row_count * (panel_inches[1] + title_height) + legend_height
    with render_figure(output, (width, height), [*titles, *names, *axis_labels]) as figure:
        yield [
            figure.add_subplot(row_count, column_count, index, title=title)
            for index, title in enumerate(titles, 1)
        ]
        if legend:
            handles = [Line2D([], [], **properties) for properties in legend.values()]
            figure.legend(handles, names, loc="outside lower center", ncols=legend_column_count)


def _annotate_cells(axes: Axes, percentages: np.ndarray, support: np.ndarray) -> None:
    """Write each cell's percentage. A large matrix omits those that round to 0."""
    is_large = len(support) > MAX_NAMED_COLUMN_COUNT
    for (row, column), percentage in np.ndenumerate(percentages):
        if not support[row]:
            text = "n/a"
        elif is_large and percentage < 0.5:
            continue
        else:
            text = str(math.floor(percentage + 0.5))  # halves are rounded up, as on the page
        color = "white" if percentage > 55 else "black"
        axes.text(column, row, text, ha="center", va="center", color=color, size=8, in_layout=False)


def draw_confusion_matrix(results: EvaluationResults, model: str) -> ReportFigure:
    """Draw the row-normalized confusion matrix of `model` on the reported split."""
    split = results.reported_split
    labels = results.data.labels
    description = "Predictions are pooled over seeds, and each row sums to 100%."
    output = ReportFigure(f"confusion_{model}", f"Confusion matrix on {split}", description)
    counts = results.compute_confusions(model, split).sum(0)
    support = counts.sum(1)
    percentages = 100 * counts / support[:, None].clip(min=1)

    row_names = [wrap_text(label) for label in labels]
    column_names = row_names
    has_long_label = max(map(len, labels)) > MAX_COLUMN_NAME_LENGTH
    is_numbered = len(labels) > MAX_NAMED_COLUMN_COUNT or has_long_label
    if is_numbered:
        column_names = [str(number) for number in range(1, len(labels) + 1)]
        row_names = [f"{name} [{number}]" for number, name in enumerate(row_names, 1)]
    title = wrap_text(model, MAX_TITLE_LENGTH)
    title_width, title_height = (TITLE_SCALE * size for size in measure_texts([title]))
    name_width, name_height = measure_texts(row_names)
    grid_width = max(2.4, 0.3 * len(labels), title_width)
    grid_height = max(2.4, max(0.26, name_height + 0.08) * len(labels))
    bottom_margin = 0.6 if is_numbered else 0.6 + 0.7 * name_width
    size_inches = grid_width + name_width + 0.6, grid_height + title_height + bottom_margin

    with render_figure(output, size_inches, [model, *labels]) as figure:
        axes = figure.add_subplot()
        indices = np.arange(len(labels))
        axes.pcolormesh(indices, indices, percentages, cmap="Blues", vmin=0, vmax=100)
        axes.set(title=title, xlabel="predicted", ylabel="true")
        axes.invert_yaxis()
        rotation: Any = {} if is_numbered else {"rotation": 45, "ha": "right"}
        axes.set_xticks(indices, column_names, **rotation)
        axes.set_yticks(indices, row_names)
        _annotate_cells(axes, percentages, support)
    return output


def _draw_projections(
    name: str, title_suffix: str, projections: dict[str, Projection], labels: list[str]
) -> list[ReportFigure]:
    """Draw a figure with one panel per projection, or return an empty list if there are none."""
    if not projections:
        return []
    first_projection = next(iter(projections.values()))
    point_count = len(first_projection.target)
    output = ReportFigure(
        name,
        f"t-SNE of {point_count:,} {first_projection.split} utterances{title_suffix}",
        "The standardized input features, and the embeddings before each model's classifier in "
        "its first seed and fold. Markers show the true label.",
    )
    legend = {
        label: get_series_style(index) | {"linestyle": ""} for index, label in enumerate(labels)
    }
    with create_panels(output, list(projections), (PANEL_WIDTH_INCHES, 3.2), legend) as panels:
        for axes, projection in zip(panels, projections.values(), strict=True):
            points = np.array(projection.points)
            target = np.array(projection.target)
            for class_index, label in enumerate(labels):
                x, y = points[target == class_index].T
                axes.plot(x, y, markersize=4, markeredgewidth=0, **legend[label])
            axes.set(xticks=[], yticks=[])
    return [output]


def draw_model_projections(results: EvaluationResults) -> list[ReportFigure]:
    """Draw the t-SNE projections of the inputs and the models, if there are any."""
    return _draw_projections("tsne", "", results.projections, results.data.labels)


def draw_study_projections(study: StudyResult, labels: list[str]) -> list[ReportFigure]:
    """Draw the t-SNE projections of a study's inputs and variants, if there are any."""
    has_several_models = len({outcome.model for outcome in study.outcomes}) > 1
    records = {INPUT_PROJECTION_NAME: study.map_of_inputs}
    for outcome in study.outcomes:
        if outcome.is_kept:
            title = f"{outcome.model}: {outcome.variant}" if has_several_models else outcome.variant
            records[title] = outcome.map
    projections = {title: Projection(**record) for title, record in records.items() if record}
    return _draw_projections(f"tsne_{study.name}", f": {study.name}", projections, labels)


def _plot_learning_curve(axes: Axes, values: np.ndarray, style: dict[str, Any]) -> None:
    """Plot the mean and the range of `values`, which is (run_count, epoch_count)."""
    epochs = np.arange(1, values.shape[1] + 1)
    marker_interval = max(1, len(epochs) // 10)
    axes.plot(epochs, values.mean(0), markersize=4, markevery=marker_interval, **style)
    axes.fill_between(
        epochs, values.min(0), values.max(0), alpha=0.15, color=style["color"], linewidth=0
    )


def draw_learning_curves(results: EvaluationResults) -> ReportFigure:
    """Draw each model's training loss and dev weighted F1 per epoch."""
    description = (
        "Lines show the mean over seeds, and bands the range. Losses include auxiliary terms. Dev "
        f"weighted F1 is that of the network, without stacking. {describe_epoch_selection(results)}"
    )
    output = ReportFigure("learning", "Learning curves", description.strip())
    titles = {"loss": "training loss", "dev_weighted_f1": "dev weighted F1"}
    legend = {
        model: get_series_style(index) | {"linestyle": LINE_STYLES[index % len(LINE_STYLES)]}
        for index, model in enumerate(results.runs)
    }
    with create_panels(output, list(titles.values()), (PANEL_WIDTH_INCHES, 2.8), legend) as panels:
        for axes, key in zip(panels, titles, strict=True):
            for model, runs in results.runs.items():
                histories = [bundle.history for run in runs for bundle in run.bundles]
                values = np.array([[record[key] for record in history] for history in histories])
                _plot_learning_curve(axes, values, legend[model])
            axes.set(xlabel="epoch")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return output
