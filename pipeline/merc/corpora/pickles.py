"""Converts the published feature pickles of MMGCN, COSMIC and GraphSmile to extract directories."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from merc.artifacts.features import Feature, Status, build_feature_table, write_features
from merc.artifacts.table_metadata import FeatureTableMetadata
from merc.corpora import iemocap, meld, mosei
from merc.corpora.corpus import Corpus, DataSettings, Utterance
from merc.corpora.extract_directory import ExtractDirectoryWriter
from merc.corpora.splits import assign_splits
from merc.corpora.unpickle import load_restricted_pickle
from merc.errors import UserError
from merc.io.digests import compute_digest, compute_file_digest
from merc.settings import MODALITIES, Modality, Split

TEXT_LAYER_FIELDS = ("r1", "r2", "r3", "r4")  # RoBERTa's last four layers; r1 is the last
MELD_DEV_KEYS = range(1039, 1153)  # in a layout that merges MELD's dev split into train
# The names of the items of each pickled tuple.
LAYOUT_FIELDS = {
    "MMGCN IEMOCAP": "ids speakers labels text audio face sentences train test",
    "MMGCN MELD": "ids speakers labels text audio face sentences train test unused",
    "COSMIC IEMOCAP": "speakers labels r1 r2 r3 r4 sentences train test dev",
    "COSMIC MELD": "speakers labels sentiments r1 r2 r3 r4 sentences train test dev",
    "GraphSmile IEMOCAP": "ids speakers labels r1 r2 r3 r4 audio face sentences train test",
    "GraphSmile MELD": (
        "ids speakers labels sentiments r1 r2 r3 r4 audio face sentences train test unused"
    ),
    "GraphSmile MOSEI": "ids speakers labels text audio face sentences train test",
}
LAYOUTS_BY_FIELD_COUNT = {11: "COSMIC MELD", 12: "GraphSmile IEMOCAP", 14: "GraphSmile MELD"}

Fields = dict[str, Any]  # a pickle's items, by the names in LAYOUT_FIELDS
FeaturesByModality = dict[Modality, list[Feature]]


def _detect_layout(content: Any) -> str | None:
    """Return the key of `LAYOUT_FIELDS` that the unpickled `content` matches, or None."""
    if not isinstance(content, list) or len(content) < 9 or not isinstance(content[2], dict):
        return None
    # The third field distinguishes layouts of equal length: it has classes, scores or vectors.
    arrays = [np.asarray(values) for values in content[2].values()]
    has_sessions = all(str(key).startswith("Ses") for key in content[2])
    if len(content) == 9:
        has_scores = any(array.dtype.kind == "f" or (array < 0).any() for array in arrays)
        layout = "GraphSmile MOSEI" if has_scores and not has_sessions else "MMGCN IEMOCAP"
    elif len(content) == 10:
        layout = "COSMIC IEMOCAP" if arrays[0].ndim == 2 else "MMGCN MELD"
    elif len(content) in LAYOUTS_BY_FIELD_COUNT:
        layout = LAYOUTS_BY_FIELD_COUNT[len(content)]
    else:
        return None
    # Other corpora are published in IEMOCAP's layouts, and their indices denote other labels.
    if layout.endswith("IEMOCAP") != has_sessions:
        return None
    return layout


def _resolve_task_and_labels(
    corpus_name: str, settings: DataSettings, fields: Fields
) -> tuple[str, list[str]]:
    if corpus_name == "meld":
        tasks = list(meld.LABELS_BY_TASK) if "sentiments" in fields else ["emotion"]
        task = settings.resolve_task(*tasks)
        return task, meld.LABELS_BY_TASK[task]
    if corpus_name == "iemocap":
        # The four-class task uses the first four indices of the six-class task.
        max_index = max(max(indices, default=0) for indices in fields["labels"].values())
        task = settings.resolve_task("four" if max_index < 4 else "six")
        return task, iemocap.list_label_names(task)
    return settings.resolve_task("seven"), mosei.LABELS


def _read_splits(fields: Fields, corpus_name: str) -> dict[Any, Split]:
    """Return the split of each dialogue key."""
    splits: dict[Any, Split] = {}
    for split in ("train", "dev", "test"):
        includes_dev = corpus_name == "meld" and split == "train" and "dev" not in fields
        for key in sorted(np.asarray(fields.get(split, [])).tolist()):
            if key in splits and "test" in (split, splits[key]):
                raise ValueError(f"dialogue {key!r} is in both {splits[key]} and {split}")
            splits[key] = "dev" if includes_dev and key in MELD_DEV_KEYS else split
    return splits


def _decode_label(value: Any, corpus_name: str, label_names: list[str]) -> str:
    if corpus_name == "mosei":
        return mosei.classify_sentiment(float(value))
    if value not in range(len(label_names)):
        raise ValueError(f"the label {value!r} is not an index from 0 to {len(label_names) - 1}")
    return label_names[int(value)]


def _read_features(
    fields: Fields, dialogue_key: Any, modality: Modality, text_layers: str, utterance_count: int
) -> list[Feature]:
    """Return one dialogue's features. An all-zero vector counts as a missing modality."""
    field_names: tuple[str, ...] = (modality,)
    if modality == "text" and "r1" in fields:
        field_names = TEXT_LAYER_FIELDS[:1] if text_layers == "last" else TEXT_LAYER_FIELDS
    if field_names[0] not in fields:
        return [Feature(Status.NOT_IN_SOURCE)] * utterance_count
    matrices = [np.asarray(fields[name][dialogue_key], np.float64) for name in field_names]
    vectors = np.hstack(matrices) if text_layers == "join" else np.mean(matrices, 0)
    if vectors.ndim != 2 or len(vectors) != utterance_count:
        raise ValueError(
            f"it has {utterance_count} labels, but {modality} features of shape {vectors.shape}"
        )
    return [
        Feature.from_vector(vector) if vector.any() else Feature(Status.NOT_IN_SOURCE, "all zeros")
        for vector in vectors
    ]


def _validate_feature_dim(
    features: list[Feature], modality: Modality, feature_dims: dict[Modality, int]
) -> None:
    """Compare each vector's size with `feature_dims[modality]`, which the first vector sets."""
    for feature in features:
        if feature.vector is None:
            continue
        feature_dim = len(feature.vector)
        expected_dim = feature_dims.setdefault(modality, feature_dim)
        if feature_dim != expected_dim:
            raise ValueError(
                f"its {modality} vectors have dimension {feature_dim}, expected {expected_dim}"
            )


def _read_utterances(
    fields: Fields, dialogue_key: Any, split: Split, labels: list[str]
) -> list[Utterance]:
    turn_ids = fields["ids"][dialogue_key] if "ids" in fields else range(len(labels))
    speakers = fields["speakers"][dialogue_key]
    texts = fields["sentences"][dialogue_key]
    id_prefix = f"{dialogue_key}_"
    utterances = []
    for turn_id, speaker, text, label in zip(turn_ids, speakers, texts, labels, strict=True):
        if np.ndim(speaker):  # one-hot
            speaker = np.argmax(speaker)
        utterances.append(
            Utterance(
                id=id_prefix + str(turn_id).removeprefix(id_prefix),
                dialogue=str(dialogue_key),
                speaker=str(speaker),
                text=str(text),
                label=label,
                split=split,
            )
        )
    return utterances


def _write_extract_directory(
    directory: Path,
    corpus: Corpus,
    features_by_modality: FeaturesByModality,
    extractor_metadata: dict[str, str],
) -> None:
    ids = [utterance.id for utterance in corpus.utterances]
    metadata = FeatureTableMetadata(
        extractor_metadata, fingerprint=compute_digest(extractor_metadata)
    )
    available_modalities = [
        modality
        for modality, features in features_by_modality.items()
        if any(feature.status == Status.OK for feature in features)
    ]
    with ExtractDirectoryWriter(
        directory, corpus, available_modalities
    ).write_atomically() as temp_directory:
        for modality, features in features_by_modality.items():
            table = build_feature_table(features, modality)
            write_features(temp_directory, modality, ids, table, metadata)


def import_pickle(
    path: Path, output_directory: Path, settings: DataSettings, text_layers: str
) -> Corpus:
    """Convert a feature pickle to an extract directory, and return its corpus.

    Args:
        path: A pickle in one of the layouts of `LAYOUT_FIELDS`.
        output_directory: The extract directory to write.
        settings: The `data` section, for the task and for drawing a missing dev split.
        text_layers: How to combine four RoBERTa layers: "last", "mean" or "join".
    """
    content = load_restricted_pickle(path)
    error_location = "its layout"
    try:
        layout = _detect_layout(content)
        if layout is None:
            raise UserError(f"{path} is in none of the known layouts: {', '.join(LAYOUT_FIELDS)}.")
        corpus_name = layout.split()[1].lower()
        fields = dict(zip(LAYOUT_FIELDS[layout].split(), content, strict=True))
        if text_layers != "last" and "r1" not in fields:
            raise UserError(
                f"{path} ({layout}) has one text vector, so --text-layers does not apply."
            )
        layout_settings = settings.model_copy(update={"corpus": layout})  # errors name the layout
        task, label_names = _resolve_task_and_labels(corpus_name, layout_settings, fields)
        label_field = "sentiments" if task == "sentiment" else "labels"
        splits = _read_splits(fields, corpus_name)

        utterances: list[Utterance] = []
        features_by_modality: FeaturesByModality = {modality: [] for modality in MODALITIES}
        feature_dims: dict[Modality, int] = {}
        for key, split in splits.items():
            error_location = f"dialogue {key!r}"
            label_values = fields[label_field][key]
            labels = [_decode_label(value, corpus_name, label_names) for value in label_values]
            utterances += _read_utterances(fields, key, split, labels)
            for modality in MODALITIES:
                features = _read_features(fields, key, modality, text_layers, len(labels))
                _validate_feature_dim(features, modality, feature_dims)
                features_by_modality[modality] += features
    except (KeyError, IndexError, TypeError, ValueError) as error:
        reason = f"a field lacks {error}" if isinstance(error, KeyError) else error
        raise UserError(f"{path}, {error_location}: {reason}.") from None

    dimensions = ", ".join(f"{modality} {dim}" for modality, dim in feature_dims.items())
    warnings = [f"Read as {layout}; feature dimensions: {dimensions}."]
    skipped_count = len(fields["labels"].keys() - splits.keys())
    if skipped_count:
        warnings.append(f"Skipped {skipped_count} dialogues that are in no split.")
    published_counts = {
        "iemocap": iemocap.PUBLISHED_COUNTS.get(task, {}),
        "meld": meld.PUBLISHED_COUNTS,
        "mosei": mosei.PUBLISHED_MERGED_COUNTS,
    }
    corpus = Corpus(
        corpus_name,
        utterances,
        label_names,
        task,
        published_counts=published_counts[corpus_name],
        warnings=warnings,
    )
    if "dev" not in splits.values():
        split_settings = settings.copy_with(folds=None, split_by="dialogue")
        corpus = assign_splits(replace(corpus, splits_to_draw=("dev",)), split_settings)
    extractor_metadata = {
        "imported": layout,
        "text_layers": text_layers,
        "file": compute_file_digest(path),
    }
    _write_extract_directory(output_directory, corpus, features_by_modality, extractor_metadata)
    return corpus
