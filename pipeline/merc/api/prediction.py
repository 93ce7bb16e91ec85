"""Predicts emotions for recordings, tables and lines of text."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from merc.api.arguments import PathName, SettingsLike, to_optional_path, to_params, to_path
from merc.config.consistency import (
    validate_overrides_match_extractors,
    validate_overrides_match_training,
)
from merc.config.resolved import Params
from merc.errors import UserError, convert_os_errors
from merc.inference.predict import predict_source
from merc.inference.predict_manifest import predict_rows
from merc.inference.predictor import Predictor
from merc.io.tabular import convert_to_rows
from merc.media.recording import is_recording_name
from merc.settings import MODALITIES


def _to_text_table(lines: Sequence[object]) -> pd.DataFrame:
    """Convert the lines of one conversation to a table with the column `text`."""
    for line in lines:
        if not isinstance(line, str) or is_recording_name(line):
            raise UserError(
                f"source: a list holds lines of text, not {line!r}. Pass one recording per call."
            )
    return pd.DataFrame({"text": lines})


class Model:
    """A loaded bundle. Its networks stay in memory between calls."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    @property
    def labels(self) -> list[str]:
        """The class names that the model predicts."""
        return list(self._predictor.bundle.labels)

    @convert_os_errors()
    def predict(
        self,
        source: PathName | pd.DataFrame | list[str],
        *,
        transcript: PathName | None = None,
        speakers: PathName | None = None,
        out: PathName | None = None,
    ) -> pd.DataFrame:
        """Predict the emotion of each turn in `source`.

        Args:
            source: A recording, a directory of recordings, a manifest as a file or a DataFrame, or
                the lines of one conversation.
            transcript: A subtitle, ELAN, TextGrid or table file. By default, merc looks for the
                recording's transcript, and runs Whisper if there is none.
            speakers: An RTTM file with the diarization.
            out: The output directory for the timeline page, the subtitles and predictions.csv.
                By default, no file is written.

        Returns:
            One row per turn, with the columns of predictions.csv, and warnings in `attrs["notes"]`.
        """
        output_directory = to_optional_path(out, "out")
        transcript_path = to_optional_path(transcript, "transcript")
        rttm_path = to_optional_path(speakers, "speakers")
        if isinstance(source, list | tuple):
            source = _to_text_table(source)

        if isinstance(source, pd.DataFrame):
            if transcript_path or rttm_path:
                raise UserError(
                    "transcript and speakers must be None if source is a table or a list, which "
                    "has its own text and speakers."
                )
            cells = source.astype(object).where(source.notna(), None).to_numpy().tolist()
            rows = convert_to_rows(Path.cwd() / "DataFrame", list(source.columns), cells)
            predictions = predict_rows(self._predictor, rows, output_directory)
            index = source.index[[row.number - 1 for row in rows]]
        else:
            path = to_path(source, "source", "a path, a DataFrame or a list of strings")
            predictions = predict_source(
                self._predictor, path, output_directory, transcript_path, rttm_path
            )
            index = None
        table = pd.DataFrame(predictions.list_cells(), index, predictions.columns)
        table.attrs["notes"] = predictions.notes
        return table


def _create_predictor(bundle: Path | None, params: Params) -> Predictor:
    """Load `bundle`, and check that no override in `params` contradicts it."""
    # A training corpus's preset does not apply to new recordings.
    generic_params = replace(params, tree=params.tree | {"presets": None}, preset="custom")
    predictor = Predictor(
        bundle,
        {modality: generic_params.resolve_extractor(modality) for modality in MODALITIES},
        params.model_plug_ins,
        params.data,
        generic_params.transcription_config,
    )
    validate_overrides_match_extractors(
        generic_params, predictor.bundle_directory, predictor.bundle
    )
    validate_overrides_match_training(params, predictor.bundle_directory, predictor.bundle)
    return predictor


@convert_os_errors()
def load(bundle: PathName | None = None, settings: SettingsLike = None) -> Model:
    """Load a bundle, or the starter model.

    Args:
        bundle: A directory from `train` or `merc export`. None loads the starter model.
        settings: Overrides such as `{"device": "cpu"}`, or the path of a params.yaml. They must
            name the plug-ins that the bundle uses. `data.modalities` limits what is extracted.
    """
    return Model(_create_predictor(to_optional_path(bundle, "bundle"), to_params(settings)))
