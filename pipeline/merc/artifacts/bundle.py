"""The bundle format: a directory of safetensors and JSON files that holds one trained model."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from merc.artifacts.descriptions import is_same_extractor
from merc.errors import UserError
from merc.io.tables import read_record, write_record
from merc.settings import Modality

BUNDLE_METADATA_FILE = "bundle.json"
BUNDLE_WEIGHTS_FILE = "weights.safetensors"
BUNDLE_SCALING_FILE = "scaling.safetensors"
EPOCHS_DIRECTORY = "epochs"
# Training sets neither of these keys, and bundle.json omits them if they are unset.
OPTIONAL_KEYS = ("summary", "primary_modality")


@dataclass(frozen=True)
class Bundle:
    """The contents of bundle.json. The field names are its keys."""

    model: str
    seed: int
    labels: list[str]
    widths: dict[Modality, int]  # the feature dimension of each modality
    settings: dict[str, Any]  # of the model, the calibration and the training loop
    extractors: dict[Modality, Any]  # each modality's extractor settings and weight hashes
    code: dict[str, str]  # source hashes and library versions
    hardware: str
    data_digest: str  # of the train and dev rows
    best_epoch: int  # 1-based
    history: list[dict[str, float]]  # the metrics of each epoch
    features: str | None = None  # the extract directory, absolute or relative to the bundle
    temperature: float | None = None  # divides the logits; fitted on dev
    notice: str | None = None  # the training corpus's notice
    implementation: str | None = None  # a built-in name or an import string, if not `model`
    fold: int | None = None
    corpus: str | None = None  # the training corpus's name and size, for reports
    summary: str | None = None  # replaces the generated note on the model beside its predictions
    # The only modality that prediction requires. The others are masked in a row that lacks it.
    primary_modality: Modality | None = None

    def __post_init__(self) -> None:
        if self.summary is not None and not isinstance(self.summary, str):
            raise TypeError(f"summary is {self.summary!r}, which is not a string")
        if self.primary_modality is not None and self.primary_modality not in self.widths:
            raise ValueError(
                f"primary_modality is {self.primary_modality!r}, which is not in widths "
                f"({list(self.widths)})"
            )

    @property
    def required_modalities(self) -> list[Modality]:
        """`primary_modality` if it is set, and otherwise all modalities that the model reads."""
        return [self.primary_modality] if self.primary_modality else list(self.widths)

    @property
    def best_epoch_metrics(self) -> dict[str, float]:
        """The metrics of the epoch that was selected on dev."""
        return self.history[self.best_epoch - 1]

    def uses_extractor(self, modality: Modality, extractor: dict[str, Any] | None) -> bool:
        """Return whether `extractor` describes the one that this bundle was trained with.

        Pretrained models are compared by their hashes, and not by their names.
        """
        return is_same_extractor(modality, self.extractors[modality], extractor)

    def write(self, directory: Path) -> None:
        """Write bundle.json to `directory`."""
        record = asdict(self)
        for key in OPTIONAL_KEYS:
            if record[key] is None:
                del record[key]
        write_record(directory / BUNDLE_METADATA_FILE, record)

    @staticmethod
    def read(directory: Path) -> "Bundle":
        """Read the bundle.json in `directory`."""
        path = directory / BUNDLE_METADATA_FILE
        try:
            return Bundle(**read_record(path))
        except (FileNotFoundError, KeyError, TypeError, ValueError) as error:
            raise UserError(f"{path} does not describe a bundle ({error}). Train again.") from None


def get_bundle_directory(runs_directory: Path, model: str, seed: int, fold: int | None) -> Path:
    """Return the directory of the bundle for `model`, `seed` and `fold`."""
    name = f"seed-{seed}-fold-{fold}" if fold else f"seed-{seed}"
    return runs_directory / model / name


def get_epoch_weights_path(bundle_directory: Path, epoch: int) -> Path:
    """Return the path of the weights that were saved after `epoch`."""
    return bundle_directory / EPOCHS_DIRECTORY / f"epoch-{epoch}.safetensors"


def list_bundle_directories(directory: Path) -> list[Path]:
    """List the bundles in a runs directory, one model's directory, or a bundle's directory."""
    patterns = (
        f"*/seed-*/{BUNDLE_METADATA_FILE}",
        f"seed-*/{BUNDLE_METADATA_FILE}",
        BUNDLE_METADATA_FILE,
    )
    return [file.parent for pattern in patterns for file in directory.glob(pattern)]


def find_bundle(directory: Path) -> Path:
    """Return `directory` if it is a bundle, and otherwise the only bundle below it."""
    if (directory / BUNDLE_METADATA_FILE).is_file():
        return directory
    candidates = sorted(list_bundle_directories(directory))
    if len(candidates) != 1:
        example = candidates[0] if candidates else "RUNS/MODEL/seed-0"
        raise UserError(
            f"{directory} holds {len(candidates) or 'no'} bundles. Name one, such as {example}."
        )
    return candidates[0]
