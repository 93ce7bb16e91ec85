"""run.json: what the last `merc predict` wrote into a directory, and with which models."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from merc.io.hub import HubReference

RUN_FILE = "run.json"


class RunRecord(BaseModel):
    merc_predict: Literal[1]  # the format version
    extractor_models: dict[str, HubReference] = {}
    # Of one recording's result.
    recording: str | None = None  # the content hash
    media: str | None = None  # the file that the page plays
    transcript_models: dict[str, HubReference] = {}
    columns: list[str] = []  # of predictions.csv
    notes: list[str] = []
    # Of a directory's index.
    title: str | None = None
    recordings: list[str] = []
    failures: dict[str, str] = {}  # error messages, by recording name


def read_run_record(directory: Path) -> RunRecord | None:
    """Return None if run.json is absent, or another program's."""
    try:
        return RunRecord.model_validate_json((directory / RUN_FILE).read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValidationError):
        return None
