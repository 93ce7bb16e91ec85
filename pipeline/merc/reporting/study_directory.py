"""Writes the output directory of `merc study`."""

from collections.abc import Sequence
from pathlib import Path

from merc.artifacts.features import compute_table_digests, read_manifest_metadata
from merc.errors import UserError, log
from merc.io.outputs import OutputDirectory, check_directory_writable
from merc.reporting.report import (
    FIGURES_DIRECTORY,
    REPORT_FILE,
    EvaluationContent,
    build_study_sections,
    list_table_files,
    write_report,
)
from merc.reporting.study_tables import describe_best_hyperparameters
from merc.reporting.table import Table
from merc.studies.records import STUDIES_FILE, StudyResult, read_studies, write_studies


def _read_existing_studies(directory: Path) -> dict[str, StudyResult]:
    """Return the studies in `directory` by name, or none if its file is missing or malformed."""
    try:
        return {study.name: study for study in read_studies(directory)}
    except UserError:
        return {}


class StudyDirectory:
    """An output directory in which a new study replaces only the study of the same name.

    Create it before training, so that a conflict is reported before any work is done.

    Args:
        path: The output directory.
        features_directory: The extract directory that the studies run on.
        study_names: The studies that will be written.

    Raises:
        UserError: If `path` has conflicting files, or another study that ran on other features.
    """

    def __init__(self, path: Path, features_directory: Path, study_names: Sequence[str]) -> None:
        self.path = path
        self.features_directory = features_directory
        table_files = list_table_files([f"study_{name}" for name in study_names])
        self.output = OutputDirectory(path, "study").check_writable(
            [REPORT_FILE, STUDIES_FILE, *table_files]
        )
        check_directory_writable(path / FIGURES_DIRECTORY)
        self.existing_studies = _read_existing_studies(path)
        other_studies = [
            study for name, study in self.existing_studies.items() if name not in study_names
        ]
        if other_studies and other_studies[0].data != compute_table_digests(features_directory):
            raise UserError(
                f"{path} contains the study {other_studies[0].name}, which ran on features other "
                f"than {features_directory}. Choose another --out, or rerun that study too."
            )

    def write(self, new_studies: Sequence[StudyResult]) -> None:
        """Write the results and report of the existing and new studies, and log their tables."""
        studies_by_name = self.existing_studies | {study.name: study for study in new_studies}
        studies = list(studies_by_name.values())
        sections = build_study_sections(studies, self.features_directory)
        with self.output.stage_files() as staging_directory:
            write_studies(staging_directory, studies)
            write_report(
                staging_directory, self.features_directory, sections, studies, EvaluationContent()
            )
        metadata = read_manifest_metadata(self.features_directory)
        lines = [
            f"{section.title}\n{section.to_plain_text()}\n{section.description}\n"
            for section in sections
            if isinstance(section, Table)
        ]
        lines += describe_best_hyperparameters(new_studies)
        lines += [metadata.notice or "", f"Report: {self.path / REPORT_FILE}"]
        log.info("\n".join(filter(None, lines)))
