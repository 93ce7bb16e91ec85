"""Writes report.html, and a file for each of its tables and figures."""

import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from merc.artifacts.features import (
    compute_table_digests,
    read_feature_metadata,
    read_manifest_metadata,
)
from merc.errors import UserError
from merc.io.atomic import write_bytes, write_text
from merc.pages.render import encode_data_url, render_template
from merc.reporting.figure_rendering import ReportFigure
from merc.reporting.figures import draw_study_projections
from merc.reporting.latex import format_latex
from merc.reporting.score_tables import describe_text_encoder
from merc.reporting.study_tables import build_study_table
from merc.reporting.sweep_figures import draw_sweeps
from merc.reporting.table import Table
from merc.studies.records import StudyResult

Section = Table | ReportFigure

REPORT_FILE = "report.html"
FIGURES_DIRECTORY = "figures"
TEMPLATE_PATH = Path(__file__).with_name("page") / "page.html"
TABLE_FORMATTERS = {"csv": Table.to_csv, "md": Table.to_markdown, "tex": format_latex}
ENCODER_INDEPENDENT_TABLES = ("coverage", "published")  # their captions omit the text encoder


@dataclass(frozen=True)
class EvaluationContent:
    """The parts of a report that `merc evaluate` has and `merc study` does not."""

    summary: Sequence[str] = ()
    warnings: Sequence[str] = ()
    model_settings: dict[str, Any] = field(default_factory=dict)
    # These are only written as files. The page draws its matrix from `explorer_data`.
    confusion_figures: Sequence[ReportFigure] = ()
    explorer_data: dict[str, Any] | None = None


def list_table_files(table_names: Sequence[str]) -> list[str]:
    """Return each table's path in each format, relative to the report directory."""
    return [f"tables/{name}.{suffix}" for name in table_names for suffix in TABLE_FORMATTERS]


def build_study_sections(studies: Sequence[StudyResult], features_directory: Path) -> list[Section]:
    """Return each study's table, sweep figure and t-SNE figure."""
    metadata = read_manifest_metadata(features_directory)
    sections: list[Section] = []
    for study in studies:
        sections.append(build_study_table(study))
        sections += draw_sweeps(study)
        sections += draw_study_projections(study, metadata.labels)
    return sections


def _get_git_commit() -> str:
    """Return the commit of the working directory, or "none" without git or a repository."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12"]
    try:
        result = subprocess.run(command, capture_output=True, text=True)
    except FileNotFoundError:
        return "none"
    return result.stdout.strip() or "none"


def _append_encoder_description(
    sections: Sequence[Section], features_directory: Path
) -> list[Section]:
    """Return `sections` with a sentence on the text encoder in each table that depends on it."""
    metadata = read_feature_metadata(features_directory, "text")
    sentence = describe_text_encoder(metadata.extractor)
    updated_sections = []
    for section in sections:
        if isinstance(section, Table) and section.name not in ENCODER_INDEPENDENT_TABLES:
            section = replace(section, description=f"{section.description} {sentence}".strip())
        updated_sections.append(section)
    return updated_sections


def _write_section_files(directory: Path, section: Section, notice: str | None) -> None:
    if isinstance(section, Table):
        paths = list_table_files([section.name])
        for path, format_table in zip(paths, TABLE_FORMATTERS.values(), strict=True):
            write_text(directory / path, format_table(section, notice))
    else:
        for suffix, content in section.files.items():
            write_bytes(directory / FIGURES_DIRECTORY / f"{section.name}.{suffix}", content)


def write_report(
    staging_directory: Path,
    features_directory: Path,
    sections: Sequence[Section],
    studies: Sequence[StudyResult],
    content: EvaluationContent,
) -> None:
    """Write report.html, tables/ and figures/.

    Args:
        staging_directory: The directory to write to. Existing files are overwritten.
        features_directory: The extract directory that was scored.
        sections: The tables and figures, in page order.
        studies: The studies among `sections`, whose settings the page lists.
        content: The summary, the warnings and the confusion matrices.

    Raises:
        UserError: If a study ran on other features.
    """
    metadata = read_manifest_metadata(features_directory)
    digests = compute_table_digests(features_directory)
    settings = dict(content.model_settings)
    for study in studies:
        if study.data != digests:
            raise UserError(
                f"The study {study.name} ran on features other than {features_directory}. Run it "
                "again."
            )
        settings[f"study {study.name}"] = {
            f"{outcome.model}: {outcome.title}": outcome.settings for outcome in study.outcomes
        }

    sections = _append_encoder_description(sections, features_directory)
    for section in [*sections, *content.confusion_figures]:
        _write_section_files(staging_directory, section, metadata.notice)

    provenance = {"workspace commit": _get_git_commit(), "merc": version("merc-pipeline")}
    provenance |= {f"SHA-256 of {name}": value for name, value in digests.items()}
    scripts = ["utterances", "matrix"] if content.explorer_data else []
    page = render_template(
        TEMPLATE_PATH,
        scripts,
        content.explorer_data,
        title=", ".join(filter(None, [metadata.corpus, metadata.task])),
        notice=metadata.notice,
        summary=content.summary,
        warnings=content.warnings,
        sections=sections,
        to_data_url=encode_data_url,
        provenance=provenance,
        settings={
            name: json.dumps(values, indent=2, ensure_ascii=False)
            for name, values in settings.items()
        },
    )
    write_text(staging_directory / REPORT_FILE, page)
