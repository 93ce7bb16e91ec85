"""The stages of dvc.yaml, and the paths of their outputs."""

from pathlib import Path

STAMPS_DIRECTORY = Path("outputs/stamps")
FEATURES_DIRECTORY = Path("outputs/features")
ACTIVE_ENCODERS_PATH = FEATURES_DIRECTORY / "encoders/in_use.json"
RUNS_DIRECTORY = Path("outputs/runs")
STUDIES_DIRECTORY = Path("outputs/studies")
REPORT_DIRECTORY = Path("outputs/report")
