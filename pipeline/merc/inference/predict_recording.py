"""Predicts one recording with its corrections, and writes its result directory."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from merc.errors import log
from merc.inference.corrections.record import CorrectionRecord, create_record
from merc.inference.corrections.state import CorrectedTurn, TranscriptState
from merc.inference.manifest_cells import add_manifest_cells, replace_media_cells
from merc.inference.media_copy import is_copy_replaced, is_read_from_substitute, write_media_copy
from merc.inference.page import PageContext
from merc.inference.predictor import Predictions, Predictor
from merc.inference.result_directory import ResultDirectory, open_result_directory
from merc.inference.result_files import PAGE_FILE, format_recording_files
from merc.inference.run_record import RunRecord
from merc.inference.turn_sources import RecordingRequest, update_turns
from merc.media.directories import escape_undecodable
from merc.speech.discovery import to_utterances
from merc.transcripts.turns import Transcript

PAGE_FIELDS = ("speaker_id", "text", "corrected_label")
REPLACED_COPY_NOTE = "The page's copy of the recording was replaced, so no face pictures are shown."
MISSING_ORIGINAL_NOTE = (
    "The original recording was not found, so voices and faces are measured in the page's copy. "
    "Predict the original with the same --out to use it again."
)


def _summarize_turns(record: CorrectionRecord, turns: list[CorrectedTurn]) -> str:
    description = record.source_metadata.description
    if record.has_corrections:
        description += " with corrections"
    return Transcript(list(turns), description).summary


def _predict_turns(
    predictor: Predictor,
    request: RecordingRequest,
    record: CorrectionRecord,
    state: TranscriptState,
) -> Predictions:
    turns = state.assign_utterance_ids(request.dialogue)
    transcript = Transcript(list(turns), record.source_metadata.description)
    utterances = to_utterances(transcript, request.recording.path, request.dialogue)
    notes = list(dict.fromkeys([*record.source_metadata.warnings, *request.recording.warnings]))
    measured_utterances = utterances
    if request.is_page_copy and is_read_from_substitute(request.recording, predictor.machine.cache):
        # A preview has one mixed channel.
        measured_utterances = [replace(utterance, audio_channel=None) for utterance in utterances]
        notes.append(MISSING_ORIGINAL_NOTE)
    predictions = predictor.predict(
        measured_utterances,
        [predictor.transcription_config.speech.language or turn.language for turn in turns],
        request.recording.has_video,
        record.source_metadata.is_transcribed,
    )
    predictions = predictions.mask_predictions([not row["modalities"] for row in predictions.rows])
    labels = [turn.corrected_label for turn in turns]
    predictions = add_manifest_cells(predictions, utterances, labels)
    rows = []
    for row, turn in zip(predictions.rows, turns, strict=True):
        edits = state.turn_edits.get(turn.key, {}).values()
        timestamps = {edit.field: edit.timestamp_ms for edit in edits if edit.field in PAGE_FIELDS}
        rows.append(row | {"key": turn.key, "edited": timestamps})
    return replace(predictions, rows=rows, notes=[*predictions.notes, *notes])


def _write_result(
    directory: ResultDirectory,
    request: RecordingRequest,
    record: CorrectionRecord,
    state: TranscriptState,
    predictions: Predictions,
    index_depth: int,
    cache: Path,
) -> None:
    recording, copy = request.recording, record.media_copy
    run = RunRecord(
        merc_predict=1,
        recording=record.recording_hash,
        media=copy.name if copy else None,
        transcript_models=record.source_metadata.hub_models,
        extractor_models=predictions.hub_models,
        columns=predictions.columns,
        notes=predictions.notes,
    )
    notes = [*predictions.notes, _summarize_turns(record, state.turns)]
    if is_copy_replaced(copy, directory.path, cache) and any(predictions.get_column("thumbnail")):
        # Pictures from the original would undo the blurring.
        rows = [row | {"thumbnail": None} for row in predictions.rows]
        predictions = replace(predictions, rows=rows)
        notes.append(REPLACED_COPY_NOTE)
    # A saved manifest names the page's copy, which moves with the page, unless that is a preview.
    is_path_valid = escape_undecodable(str(recording.path)) == str(recording.path)
    if copy and (copy.content_hash == record.recording_hash or not is_path_valid):
        predictions = replace_media_cells(predictions, directory.path / copy.name)
    page_context = PageContext(
        title=recording.name,
        file_stem=request.dialogue.replace("/", "-"),
        storage_id=record.storage_id,
        directory=directory.path,
        timestamps=record.collect_timestamps(),
        speaker_names=state.collect_speaker_names(),
        revision_id=record.revision_id,
        recording=recording,
        media=copy.name if copy else None,
        index_url="../" * index_depth + PAGE_FILE if index_depth else None,
    )
    files = format_recording_files(
        replace(predictions, notes=notes), state.turns, record, page_context
    )
    directory.write_recording(files, run, record)


def _predict_into_directory(
    predictor: Predictor, request: RecordingRequest, directory: ResultDirectory, index_depth: int
) -> Predictions:
    recording, cache = request.recording, predictor.machine.cache
    record, warnings = directory.read_corrections(recording)
    is_stored_transcript = bool(
        request.transcript and directory.is_transcript_file(request.transcript)
    )
    warnings += update_turns(record, request, predictor, is_stored_transcript)
    state = TranscriptState(record.revisions)
    log.info(f"{recording.name}: {_summarize_turns(record, state.turns)}")
    with ThreadPoolExecutor(1) as executor:
        future_copy = executor.submit(
            write_media_copy, record, recording, state.turns, directory.path, cache
        )
        predictions = _predict_turns(predictor, request, record, state)
        record.media_copy = future_copy.result()
    on_page = replace(predictions, notes=[*warnings, *predictions.notes])
    _write_result(directory, request, record, state, on_page, index_depth, cache)
    for warning in warnings:
        log.warning(f"{recording.name}: {warning}")
    return predictions


def predict_recording(
    predictor: Predictor,
    request: RecordingRequest,
    output_directory: Path | None,
    index_depth: int = 0,
) -> Predictions:
    """Predict a recording's turns.

    Args:
        predictor: The model and its settings.
        request: The recording and its transcript or saved manifest.
        output_directory: Where its corrections are read and its result is written, or None.
        index_depth: The number of levels up to the index that lists the result, or 0.
    """
    if output_directory:
        with open_result_directory(output_directory, predictor.machine.cache) as directory:
            return _predict_into_directory(predictor, request, directory, index_depth)
    record = create_record(request.recording)
    update_turns(record, request, predictor, has_source=False)
    state = TranscriptState(record.revisions)
    log.info(f"{request.recording.name}: {_summarize_turns(record, state.turns)}")
    return _predict_turns(predictor, request, record, state)
