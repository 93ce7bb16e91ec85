"""Predicts class probabilities for utterances, with the extractors that a bundle was trained on."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from merc.artifacts.bundle import Bundle, find_bundle
from merc.artifacts.features import FAILURE_STATUSES, Status, Vectors
from merc.corpora.corpus import (
    DataSettings,
    Utterance,
    build_utterance_table,
    validate_dialogue_lengths,
)
from merc.corpora.ferplus import EXPRESSIONS, remove_class_prior
from merc.errors import UserError
from merc.extraction.audit import validate_media_paths
from merc.extraction.job import Job, create_unextracted_table
from merc.extraction.requests import find_unreadable_paths, hash_files, list_media_paths
from merc.extraction.threads import run_jobs_in_process
from merc.features.audio.extractor import SoundExtractor
from merc.features.extractor import Extractor
from merc.features.face.detectors import YuNetDownloadError
from merc.features.face.identities import identify_speakers_by_face
from merc.features.face.scenes import read_face_candidates
from merc.hardware import resolve_runtime
from merc.inference.extractors import get_builtin_extractor, rebuild_extractor
from merc.inference.statuses import STATUS_DESCRIPTIONS
from merc.io.digests import FileMetadataCache
from merc.io.hub import HubReference
from merc.plurals import format_count
from merc.settings import MODALITIES, Modality
from merc.speech.settings import TranscriptionConfig
from merc.training.dataset import Dataset, group_rows_by_dialogue

if TYPE_CHECKING:
    from merc.training.trained import ModelClasses, TrainedModel

STARTER_DIRECTORY = Path(__file__).with_name("starter")  # the default bundle
CASCADE_NOTE = (
    "YuNet could not be downloaded ({cause}), so only frontal faces are found, by the cascade."
)
ENGLISH_ENCODER = re.compile(
    r"(distil|modern|ro|de)*berta?(-v\d)?-(base|large)(-(un)?cased)?", re.I
)
UTTERANCE_COLUMNS = ("id", "dialogue", "speaker", "start", "end", "text")


@dataclass(frozen=True)
class Predictions:
    """A table of predictions, with one dictionary per utterance."""

    columns: list[str]
    rows: list[dict[str, Any]]  # each has `columns`, and a thumbnail and a source for the page
    labels: list[str]
    notes: list[str]
    media_directory: Path | None = None  # the base of the relative paths in the rows' sources
    hub_models: dict[str, HubReference] = field(default_factory=dict)  # by modality

    def get_column(self, name: str) -> list[Any]:
        return [row[name] for row in self.rows]

    @property
    def final_labels(self) -> list[str | None]:
        """Each row's corrected label, or else its prediction."""
        return [row["corrected_label"] or row["prediction"] for row in self.rows]

    @property
    def all_labels(self) -> list[str]:
        """The model's labels, and then any other label that a correction uses."""
        return list(
            dict.fromkeys([*self.labels, *filter(None, self.get_column("corrected_label"))])
        )

    def mask_predictions(self, mask: Sequence[bool]) -> "Predictions":
        """Return a copy without prediction or probabilities in the rows where `mask` is true."""
        empty_cells = dict.fromkeys(["prediction", *(f"p_{label}" for label in self.labels)])
        rows = []
        for row, is_masked in zip(self.rows, mask, strict=True):
            rows.append(row | empty_cells | {"modalities": ""} if is_masked else row)
        return replace(self, rows=rows)

    def list_cells(self) -> list[list[Any]]:
        return [[row[column] for column in self.columns] for row in self.rows]


def _list_feature_warnings(features: dict[Modality, dict[str, Any]]) -> list[tuple[Modality, str]]:
    """Return the notes of the vectors that exist, such as that one is partial."""
    return [
        (modality, feature["note"])
        for modality, feature in features.items()
        if feature["status"] == Status.OK and feature["note"]
    ]


def _build_measurement_cells(
    face: dict[str, Any], pitch_hz: float | None = None, loudness: float | None = None
) -> dict[str, Any]:
    """Return the cells that are shown beside a prediction and do not enter it."""
    cells = {
        "expression": None,
        "face_confidence": face["confidence"] and round(face["confidence"], 3),
        "pitch_hz": pitch_hz and round(pitch_hz, 1),
        "loudness": loudness and round(loudness, 3),
    }
    cells |= {f"face_{name}": None for name in EXPRESSIONS}
    if face["expression"]:
        probabilities = remove_class_prior(face["expression"]).tolist()
        cells["expression"] = EXPRESSIONS[int(np.argmax(probabilities))]
        for name, probability in zip(EXPRESSIONS, probabilities, strict=True):
            cells[f"face_{name}"] = round(probability, 4)
    return cells


def _describe_missing_features(
    rows: list[dict[str, Any]], input_modalities: list[Modality]
) -> list[str]:
    """Return one note for each cause of partial or missing vectors in `rows`."""
    notes = []
    warning_counts = Counter(warning for row in rows for warning in row["warnings"])
    for (modality, warning), count in warning_counts.items():
        notes.append(f"The {modality} of {format_count(count, 'turn')}: {warning}.")
    total = format_count(len(rows), "turn")
    status_counts = Counter(
        (modality, row[f"{modality}_status"]) for row in rows for modality in MODALITIES
    )
    for (modality, status), count in status_counts.items():
        is_missing_input = modality in input_modalities and status != Status.OK
        if is_missing_input or status in (*FAILURE_STATUSES, Status.OUT_OF_VIEW):
            notes.append(f"No {modality} for {count:,} of {total}: {STATUS_DESCRIPTIONS[status]}.")
    return notes


class Predictor:
    """A bundle with its extractors. The networks are loaded on first use, and stay in memory.

    Args:
        bundle_path: A bundle or a directory above one, or None for the starter.
        configured_extractors: The user's settings. A modality that the bundle reads takes only
            its paths from them.
        plug_ins: The model plug-ins that the user's settings name.
        data: Selects the modalities to extract.
        transcription_config: The transcription, diarization and machine settings.
    """

    def __init__(
        self,
        bundle_path: Path | None,
        configured_extractors: Mapping[Modality, Extractor],
        plug_ins: "ModelClasses",
        data: DataSettings,
        transcription_config: TranscriptionConfig,
    ) -> None:
        self.bundle_directory = find_bundle(bundle_path or STARTER_DIRECTORY)
        self.bundle = Bundle.read(self.bundle_directory)
        self.plug_ins = plug_ins
        self.data = data
        self.transcription_config = transcription_config
        self.machine = transcription_config.machine
        self.device = resolve_runtime(transcription_config.machine).device
        self.extractors: dict[Modality, Extractor] = {}
        for modality, configured in configured_extractors.items():
            if modality not in data.modalities:
                continue
            if modality in self.bundle.widths:
                self.extractors[modality] = rebuild_extractor(
                    self.bundle_directory, self.bundle, configured
                )
            elif modality != "text":
                self.extractors[modality] = get_builtin_extractor(configured)

    @cached_property
    def _model(self) -> "TrainedModel":
        from merc.training.trained import TrainedModel

        return TrainedModel(self.bundle_directory, self.device, self.plug_ins)

    @cached_property
    def _yunet_error(self) -> YuNetDownloadError | None:
        """YuNet's download error, where the cascade may replace it since no model reads faces."""
        face = self.extractors.get("face")
        if not face or "face" in self.bundle.widths or "detector" in face.model_fields_set:
            return None
        try:
            face.describe()
        except YuNetDownloadError as error:
            return error
        return None

    def _describe_model(self) -> list[str]:
        bundle = self.bundle
        if bundle.summary:
            return [bundle.summary]
        notes = [f"The model is {bundle.model}, and reads {', '.join(bundle.widths)}."]
        unread = [modality for modality in self.extractors if modality not in bundle.widths]
        if unread:
            notes.append(f"Only shown beside it: {' and '.join(unread)}.")
        if bundle.notice:
            notes.append(f"About its training data: {bundle.notice}")
        return notes

    def _select_extractors(self, has_video: bool) -> dict[Modality, Extractor]:
        extractors = dict(self.extractors)
        # Without video no detector runs, so none must be downloaded.
        if "face" in extractors and (not has_video or self._yunet_error):
            extractors["face"] = extractors["face"].copy_with(detector="cascade")
        return extractors

    def identify_speakers_by_face(self, utterances: Sequence[Utterance]) -> list[int | None]:
        """Return for each utterance the index of the person who is seen to speak, or None."""
        if not utterances or "face" not in self.extractors:
            return [None] * len(utterances)
        extractor = self._select_extractors(has_video=True)["face"]
        faces = self._extract_features(utterances, {"face": extractor})["face"]
        return identify_speakers_by_face(
            read_face_candidates(faces["candidates"], range(len(utterances)))
        )

    def _mask_unsupported_languages(self, predictions: Predictions) -> Predictions:
        """Remove an English model's predictions for other languages, which are unreliable."""
        name = (self.bundle.extractors.get("text") or {}).get("model", "")
        is_english = "text" in self.bundle.widths and ENGLISH_ENCODER.fullmatch(Path(name).name)
        mask = [row["language"] not in (None, "en") for row in predictions.rows]
        if not is_english or not any(mask) or self.transcription_config.speech.any_language:
            return predictions
        codes = ", ".join(sorted({row["language"] for row in predictions.rows} - {None, "en"}))
        note = (
            f"No emotion for {sum(mask):,} of {format_count(len(mask), 'turn')}: the text is "
            f"in {codes}, and the model reads English. Set speech.any_language=true to predict "
            "regardless, or speech.language=en if the text is English."
        )
        return replace(predictions.mask_predictions(mask), notes=[note, *predictions.notes])

    def _validate_any_input(self, rows: Sequence[dict[str, Any]]) -> None:
        """Raise a UserError if the model could read nothing in any of `rows`."""
        if any(row["modalities"] for row in rows):
            return
        modalities = self.bundle.required_modalities
        statuses = sorted({row[f"{modality}_status"] for row in rows for modality in modalities})
        remedy = "In a table, the columns must be named text and media."
        if Status.NOT_FINITE in statuses:
            remedy = "Its weights are damaged: copy or download them anew."
        descriptions = ", ".join(STATUS_DESCRIPTIONS[status] for status in statuses)
        raise UserError(
            f"The model reads {', '.join(modalities)}, and no turn has any ({descriptions}). "
            f"{remedy}"
        )

    def predict(
        self,
        utterances: Sequence[Utterance],
        languages: Sequence[str | None],
        has_video: bool = True,
        allows_empty_text: bool = False,
    ) -> Predictions:
        """Extract the utterances' features and predict them, as one row each.

        Args:
            utterances: In spoken order within each dialogue.
            languages: A code for each utterance, or None where it is unknown.
            has_video: False if it is known that no face can be detected.
            allows_empty_text: Whether it is no error if the model can read no utterance.
        """
        has_video = has_video and any(utterance.media for utterance in utterances)
        extractors = self._select_extractors(has_video)
        notes = self._describe_model()
        if has_video and self._yunet_error:
            notes.append(CASCADE_NOTE.format(cause=self._yunet_error.reason))
        labels = self.bundle.labels
        columns = [*UTTERANCE_COLUMNS, "prediction", *(f"p_{label}" for label in labels)]
        columns += ["modalities", *(f"{modality}_status" for modality in MODALITIES)]
        columns += ["expression", "face_confidence", "pitch_hz", "loudness"]
        columns += [f"face_{name}" for name in EXPRESSIONS] + ["language", "corrected_label"]
        rows = []
        if utterances:
            rows = self._predict_rows(utterances, self._extract_features(utterances, extractors))
        for row, language in zip(rows, languages, strict=True):
            row["language"] = language
        if rows and not allows_empty_text:
            self._validate_any_input(rows)
        notes += _describe_missing_features(rows, list(self.bundle.widths))
        hub_models: dict[str, HubReference] = {}
        for modality, extractor in extractors.items():
            if extractor.hub_reference:
                hub_models[modality] = extractor.hub_reference
        predictions = Predictions(columns, rows, labels, notes, hub_models=hub_models)
        return self._mask_unsupported_languages(predictions)

    def _extract_features(
        self, utterances: Sequence[Utterance], extractors: Mapping[Modality, Extractor]
    ) -> dict[Modality, pa.Table]:
        """Return a feature table for every modality, with one row per utterance."""
        validate_dialogue_lengths(utterances)
        # A manifest's splits would limit the text encoder's context.
        utterances = [replace(utterance, split=None) for utterance in utterances]
        with FileMetadataCache(self.machine.cache, str(self.bundle_directory)) as hash_cache:
            file_hashes = hash_files(list_media_paths(utterances, extractors), hash_cache)
        # If only text is required, a note about missing media files suffices.
        if self.bundle.required_modalities != ["text"]:
            validate_media_paths(utterances, self.data, find_unreadable_paths(file_hashes))
        jobs = {
            modality: Job(extractor, utterances, file_hashes, self.machine)
            for modality, extractor in extractors.items()
        }
        run_jobs_in_process(list(jobs.values()), self.machine)
        tables = {}
        for modality in MODALITIES:
            if modality in jobs:
                tables[modality], _ = jobs[modality].build_table()
            else:
                tables[modality], _ = create_unextracted_table(modality, len(utterances))
        return tables

    def _compute_probabilities(
        self, utterances: Sequence[Utterance], inputs: Mapping[Modality, pa.ChunkedArray]
    ) -> np.ndarray:
        """Return the (utterance_count, label_count) probabilities for the vectors in `inputs`."""
        # The model reads no path, and Arrow rejects one that is not UTF-8.
        manifest = build_utterance_table(
            [
                replace(utterance, label=None, split=None, media=None, audio=None)
                for utterance in utterances
            ]
        )
        order = group_rows_by_dialogue(manifest)
        vectors = {
            modality: Vectors.from_column(column.take(order), {})
            for modality, column in inputs.items()
        }
        dataset = Dataset(manifest.take(order), self.bundle.labels, vectors)
        return self._model.predict_probabilities(dataset)[order.argsort()]

    def _predict_rows(
        self, utterances: Sequence[Utterance], tables: dict[Modality, pa.Table]
    ) -> list[dict[str, Any]]:
        labels = self.bundle.labels
        inputs = {modality: tables[modality]["vector"] for modality in self.bundle.widths}
        if self.bundle.primary_modality:
            has_primary = inputs[self.bundle.primary_modality].is_valid()
            inputs = {
                modality: pc.if_else(has_primary, column, None)
                for modality, column in inputs.items()
            }
        probabilities = self._compute_probabilities(utterances, inputs)
        metadata = {}
        for modality, table in tables.items():
            large_columns = [
                name for name in ("vector", "candidates") if name in table.column_names
            ]
            metadata[modality] = table.drop(large_columns).to_pylist()

        audio_extractor = self.extractors.get("audio")
        rows = []
        for index, utterance in enumerate(utterances):
            features = {modality: metadata[modality][index] for modality in MODALITIES}
            row = {name: getattr(utterance, name) for name in UTTERANCE_COLUMNS}
            row["prediction"] = labels[probabilities[index].argmax()]
            for label, probability in zip(labels, probabilities[index], strict=True):
                row[f"p_{label}"] = round(float(probability), 6)
            row["modalities"] = " ".join(name for name in inputs if inputs[name][index].is_valid)
            for modality, feature in features.items():
                row[f"{modality}_status"] = feature["status"]
            row["thumbnail"] = features["face"]["thumbnail"]
            row["warnings"] = _list_feature_warnings(features)
            audio_vector = tables["audio"]["vector"][index].as_py()
            prosody: tuple[float | None, ...] = ()
            if audio_vector and isinstance(audio_extractor, SoundExtractor):
                prosody = audio_extractor.get_pitch_and_loudness(audio_vector)
            rows.append(row | _build_measurement_cells(features["face"], *prosody))
        return rows
