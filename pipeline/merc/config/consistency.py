"""Reject overrides that contradict a finished step, whose stored result they cannot change.

One set of settings can serve every step. A key for an earlier step must then state what that step
recorded. Only overrides are compared: params.yaml describes the workspace's own pipeline, and a
command may be given other features or bundles.
"""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from merc.artifacts.bundle import Bundle
from merc.artifacts.encoders import Encoder, get_encoder_directory
from merc.artifacts.features import (
    get_features_path,
    read_feature_metadata,
    read_manifest_metadata,
)
from merc.artifacts.table_metadata import FeatureTableMetadata
from merc.config.resolved import Params
from merc.corpora.corpus import UNRECORDED_KEYS
from merc.errors import UserError
from merc.extraction.conflicts import validate_extractor_settings
from merc.settings import MODALITIES, Modality
from merc.training.settings import MODEL_OVERRIDE_KEYS

EXTRACT_AGAIN = "Extract again with that setting, or remove it."
TRAIN_AGAIN = "Train again with that setting, or remove it."


def _require_equal(key: str, value: Any, stored_value: Any, source: Path, remedy: str) -> None:
    if value != stored_value:
        raise UserError(
            f"{key} is {value!r}, which has no effect: {source} was made with {stored_value!r}. "
            f"{remedy}"
        )


def _validate_data_section(params: Params, features: Path) -> None:
    keys = params.list_overridden_keys("data")
    if not keys:
        return
    metadata = read_manifest_metadata(features)
    data = params.data
    for key in keys & {"corpus", "task"}:
        stored_value = getattr(metadata, key)
        _require_equal(f"data.{key}", getattr(data, key), stored_value, features, EXTRACT_AGAIN)
    if metadata.settings is not None:  # an import, or a directory of merc 0.4.0, records none
        values = data.model_dump(mode="json")
        for key in keys - UNRECORDED_KEYS:
            if not isinstance(getattr(data, key), Path):
                default = type(data).model_fields[key].default
                stored_value = metadata.settings.get(key, default)
                _require_equal(f"data.{key}", values[key], stored_value, features, EXTRACT_AGAIN)


def _validate_finetune_section(
    params: Params, features: Path, text_metadata: dict[str, Any]
) -> None:
    for key in params.list_overridden_keys("finetune"):
        stored_settings = {}
        if text_metadata.get("encoder"):
            stored_settings = Encoder.read(
                get_encoder_directory(features, text_metadata["encoder"])
            ).settings
        value = getattr(params.resolve_section("finetune"), key)
        _require_equal(f"finetune.{key}", value, stored_settings.get(key), features, EXTRACT_AGAIN)


def validate_overrides_match_features(
    params: Params, features: Path, modalities: Collection[Modality]
) -> None:
    """Reject overrides that contradict the extract directory `features`.

    Args:
        params: The settings of a training, a study or an evaluation.
        features: The extract directory that it reads.
        modalities: The modalities that its models read, where `features` has them.
    """
    _validate_data_section(params, features)
    for modality in modalities:
        path = get_features_path(features, modality)
        metadata = read_feature_metadata(features, modality)
        if metadata.extractor is None:
            continue
        is_overridden = "modalities" in params.list_overridden_keys("data")
        if is_overridden and modality not in params.data.modalities:
            raise UserError(
                f"data.modalities is {params.data.modalities}, which has no effect: it selects "
                f"what is extracted, and the models read {modality} from {features}. To leave a "
                "modality out, train with train.modalities."
            )
        keys = params.list_overridden_keys(modality)
        if keys:
            extractor = params.resolve_extractor(modality)
            validate_extractor_settings(extractor, keys, metadata, path, EXTRACT_AGAIN)
        if modality == "text":
            _validate_finetune_section(params, features, metadata.extractor)


def resolve_training_params(params: Params, features: Path) -> Params:
    """Return the settings for training on `features`, which its overrides must not contradict."""
    training_params = params.apply_feature_presets(features)
    validate_overrides_match_features(params, features, params.resolve_section("train").modalities)
    return training_params


def validate_overrides_match_extractors(params: Params, path: Path, bundle: Bundle) -> None:
    """Reject overrides that contradict the extractors of the bundle at `path`."""
    for modality in bundle.widths:
        keys = params.list_overridden_keys(modality)
        if keys:
            metadata = FeatureTableMetadata(extractor=bundle.extractors[modality])
            remedy = "A model reads its own extractors' vectors, so remove that setting."
            validate_extractor_settings(
                params.resolve_extractor(modality), keys, metadata, path, remedy
            )


def validate_overrides_match_training(params: Params, path: Path, bundle: Bundle) -> None:
    """Reject overrides that contradict how the bundle at `path` was trained."""
    stored = bundle.settings
    train_keys = params.list_overridden_keys("train") - {"seeds"}
    train = params.resolve_section("train").model_dump(mode="json") if train_keys else {}
    for key in train_keys:
        if key == "modalities":
            selected = [modality for modality in MODALITIES if modality in train[key]]
            _require_equal("train.modalities", selected, list(bundle.widths), path, TRAIN_AGAIN)
            continue
        section = stored["model"] if key in MODEL_OVERRIDE_KEYS else stored["train"]
        if key in section:
            _require_equal(f"train.{key}", train[key], section[key], path, TRAIN_AGAIN)
    stored_sections = [("calibration", stored["calibration"]), (bundle.model, stored["model"])]
    for name, section in stored_sections:
        keys = params.list_overridden_keys(name) & (section or {}).keys()
        values = params.resolve_section(name).model_dump(mode="json") if keys else {}
        for key in keys:
            _require_equal(f"{name}.{key}", values[key], section[key], path, TRAIN_AGAIN)
