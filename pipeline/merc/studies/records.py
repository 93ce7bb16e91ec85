"""The records of ablations, sweeps and hyperparameter searches. This module imports no torch."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from merc.errors import UserError
from merc.io.tables import read_record, write_record
from merc.training.config import TrainingConfig
from merc.training.metrics import STACKED_PREFIX, TIE_BREAK_METRIC, compute_classification_metrics

STUDIES_FILE = "studies.json"
SEARCH_VARIANT_NAME = "search"  # the name of the only variant of a grid or random search
SWEEP_REFERENCE_NAME = "unchanged"  # the name of a sweep's reference variant


@dataclass(frozen=True)
class Variant:
    """One configuration of a study. In a search, the candidates are the variants of one name."""

    name: str
    training_config: TrainingConfig
    swept_setting: tuple[str, str] | None = (
        None  # in a sweep: the swept keys, and their value as JSON
    )
    search_overrides: list[str] | None = None  # in a search: this candidate's KEY=VALUE overrides
    needs_projection: bool = False  # whether to compute a t-SNE projection


@dataclass(frozen=True)
class Outcome:
    """The result of one variant over all seeds. Its fields are the keys in studies.json."""

    model: str
    variant: str
    swept: tuple[str, str] | None  # in a sweep: the swept keys, and their value as JSON
    settings: dict[str, Any]
    confusions: dict[str, list[Any]]  # by split: (seed_count, true, predicted)
    diagnostics: list[dict[str, float]]  # each seed's record of its selected epoch
    tried: list[str] | None = None  # in a search: this candidate's KEY=VALUE overrides
    is_kept: bool = True  # False, with no test scores, if another candidate was better on dev
    runs: int = 0  # the number of training runs
    seconds: float = 0.0  # the total training time
    map: dict[str, Any] | None = None  # a serialized t-SNE projection
    # As `confusions`, without stacking. Empty without a network, and in studies of merc 0.4.0.
    network_confusions: dict[str, list[Any]] = field(default_factory=dict)

    @property
    def is_stacked(self) -> bool:
        return self.settings["model"].get("mix", False)

    @property
    def is_unstacked_network(self) -> bool:
        """Whether stacking is off. A model without a network has no such setting."""
        return self.settings["model"].get("mix") is False

    @property
    def title(self) -> str:
        """The variant's name, followed by a search candidate's overrides."""
        overrides = ", ".join(self.tried or []).replace(f"{self.model}.", "")
        return f"{self.variant} ({overrides})" if overrides else self.variant

    def compute_f1(self, split: str) -> np.ndarray:
        """Return each seed's weighted F1, in percent."""
        return compute_classification_metrics(np.array(self.confusions[split]))["weighted_f1"]

    def compute_network_f1(self, split: str) -> np.ndarray | None:
        """Return each seed's weighted F1 without stacking, or None if there is no such score."""
        if split in self.network_confusions:
            return compute_classification_metrics(np.array(self.network_confusions[split]))[
                "weighted_f1"
            ]
        if self.is_unstacked_network:
            return self.compute_f1(split)
        return None


@dataclass(frozen=True)
class StudyResult:
    """The outcomes of one study. Its fields are the keys in studies.json."""

    name: str
    data: dict[str, str]  # the hash of each file in the extract directory
    outcomes: list[Outcome]
    map_of_inputs: dict[str, Any] | None = None  # a serialized t-SNE projection of the features

    def get_reference(self, model: str) -> Outcome:
        """Return the first selected outcome of `model`, with which its others are compared."""
        return next(
            outcome for outcome in self.outcomes if outcome.model == model and outcome.is_kept
        )

    def describe_changes(self, outcome: Outcome) -> list[str]:
        """Return "key: old → new" for each difference between `outcome` and its reference."""
        reference_settings = _flatten_settings(self.get_reference(outcome.model))
        return [
            f"{key}: {reference_settings[key]} → {value}"
            for key, value in _flatten_settings(outcome).items()
            if reference_settings.get(key, value) != value
        ]

    def has_effect(self, outcome: Outcome) -> bool:
        """Return whether the losses or predictions of `outcome` differ from its reference's."""
        reference = self.get_reference(outcome.model)
        has_other_losses = _list_losses(outcome) != _list_losses(reference)
        return has_other_losses or outcome.confusions != reference.confusions


def _list_losses(outcome: Outcome) -> list[float | None]:
    """Return the training and dev losses at each seed's selected epoch."""
    loss_keys = "loss", TIE_BREAK_METRIC, STACKED_PREFIX + TIE_BREAK_METRIC
    return [record.get(key) for record in outcome.diagnostics for key in loss_keys]


def _flatten_settings(outcome: Outcome) -> dict[str, str]:
    """Return the formatted settings by dotted key. The model's keys have no section prefix."""
    values = {"train.modalities": outcome.settings.get("modalities")}
    prefixes = {"model": "", "calibration": "calibration.", "train": "train."}
    for section, prefix in prefixes.items():
        for key, value in (outcome.settings.get(section) or {}).items():
            values[prefix + key] = value
    return {
        key: json.dumps(value, ensure_ascii=False).replace('"', "") for key, value in values.items()
    }


def write_studies(directory: Path, studies: list[StudyResult]) -> None:
    """Write `studies` to studies.json in `directory`."""
    write_record(directory / STUDIES_FILE, {"studies": [asdict(study) for study in studies]})


def read_studies(directory: Path) -> list[StudyResult]:
    """Read studies.json in `directory`.

    Raises:
        UserError: If the file is missing or malformed.
    """
    path = directory / STUDIES_FILE
    if not path.is_file():
        raise UserError(f"{path} is missing. Pass the directory that `merc study --out` wrote.")
    studies = []
    try:
        for record in read_record(path)["studies"]:
            outcomes = [Outcome(**fields) for fields in record["outcomes"]]
            studies.append(StudyResult(**(record | {"outcomes": outcomes})))
    except (KeyError, TypeError, ValueError):
        raise UserError(f"{path} is malformed, or was not written by `merc study`.") from None
    return studies
