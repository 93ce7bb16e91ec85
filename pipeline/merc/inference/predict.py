"""`merc predict`: routes a recording, a directory or a manifest to its result directory."""

from dataclasses import replace
from pathlib import Path

from merc.corpora.columns import ColumnMap, apply_column_map, list_source_columns
from merc.corpora.manifest import find_manifest, is_saved_by_timeline_page
from merc.errors import UserError, log
from merc.inference.corrections.record import read_record
from merc.inference.corrections.saved_manifest import SavedManifest, split_by_recording
from merc.inference.media_copy import open_recording
from merc.inference.predict_manifest import predict_rows
from merc.inference.predict_recording import predict_recording
from merc.inference.predictor import Predictions, Predictor
from merc.inference.result_directory import claim_output, read_recording_hash
from merc.inference.result_files import PAGE_FILE
from merc.inference.result_index import (
    find_index_entry,
    find_parent_index,
    join_predictions,
    list_index_entries,
    update_index,
    write_index,
)
from merc.inference.turn_sources import RecordingRequest
from merc.io.private_paths import redact_directories
from merc.io.tabular import TABLE_SUFFIXES, Row, has_header, read_rows
from merc.media.directories import assign_dialogue_names, escape_undecodable, list_recordings
from merc.media.recording import Recording
from merc.plurals import format_count
from merc.speech.discovery import validate_shared_transcript


def _attach_files(
    request: RecordingRequest, transcript: Path | None, speakers: Path | None
) -> RecordingRequest:
    """Add --transcript and --speakers. The first may also be an RTTM file or a saved manifest."""
    if transcript and transcript.suffix.lower() == ".rttm":
        transcript, speakers = None, transcript
    is_table = transcript and transcript.suffix.lower() in TABLE_SUFFIXES and transcript.is_file()
    if transcript and is_table and not speakers and has_header(transcript, ["model_label"]):
        manifests = split_by_recording(read_rows(transcript, ["model_label"])) or []
        if request.is_one_of_many or len(manifests) > 1:
            manifests = [
                manifest for manifest in manifests if manifest.dialogue == request.dialogue
            ]
        if len(manifests) == 1:
            return replace(request, saved_manifest=manifests[0])
    return replace(request, transcript=transcript, speakers=speakers)


def _create_request(
    path: Path, output_directory: Path | None, cache: Path, dialogue: str | None = None
) -> RecordingRequest:
    recording, is_page_copy = open_recording(path, output_directory, cache, dialogue)
    recording = replace(recording, name=escape_undecodable(recording.name))
    dialogue = dialogue or assign_dialogue_names([recording.name])[recording.name]
    return RecordingRequest(recording, dialogue, is_page_copy=is_page_copy)


def _locate_in_index(request: RecordingRequest, directory: Path) -> tuple[Path, str] | None:
    """Return the index directory that `directory` is or lies in, and the recording's name there."""
    name = find_index_entry(directory, request.recording, request.dialogue)
    if name:
        return directory, name
    location = find_parent_index(directory)
    if location is None:
        return None
    index_directory, name = location
    has_same_name = Path(name).name == Path(request.recording.name).name
    if not has_same_name and read_recording_hash(directory) != request.recording.content_hash:
        raise UserError(
            f"{directory} is the result for {name} in the index {index_directory}. Name another "
            f"directory for {request.recording.name}."
        )
    return location


def _predict_one_recording(
    predictor: Predictor, request: RecordingRequest, output_directory: Path | None
) -> Predictions:
    """A recording of a directory's result updates its own page, the index and the joint table."""
    location = _locate_in_index(request, output_directory) if output_directory else None
    if location is None:
        return predict_recording(predictor, request, output_directory)
    index_directory, name = location
    dialogue = assign_dialogue_names(list_index_entries(index_directory))[name]
    request = replace(request, recording=replace(request.recording, name=name), dialogue=dialogue)
    depth = len(Path(name).parts)
    predictions = predict_recording(predictor, request, index_directory / name, depth)
    update_index(index_directory, name, predictions, predictor.machine.cache)
    return predictions


def _predict_directory(
    predictor: Predictor,
    directory: Path,
    output_directory: Path | None,
    transcript: Path | None,
    speakers: Path | None,
) -> Predictions:
    validate_shared_transcript(transcript)
    listing, cache = list_recordings(directory, output_directory), predictor.machine.cache
    if output_directory:
        for name in ["", *listing.recordings]:
            claim_output(output_directory / name)
    results, failures = {}, {}
    for name, dialogue in assign_dialogue_names(list(listing.recordings)).items():
        result_directory = output_directory / name if output_directory else None
        try:
            recording = replace(Recording.open(listing.recordings[name], cache), name=name)
            request = RecordingRequest(
                recording, dialogue, is_one_of_many=len(listing.recordings) > 1
            )
            request = _attach_files(request, transcript, speakers)
            depth = len(Path(name).parts)
            results[name] = predict_recording(predictor, request, result_directory, depth)
        except UserError as error:
            failures[name] = str(error)
    if not results:
        raise UserError(escape_undecodable(next(iter(failures.values()))))

    notes = listing.describe_skipped_files([transcript, speakers])
    if output_directory:
        private_directories = [output_directory, directory]
        private_directories += [path.parent for path in (transcript, speakers) if path]
        messages = {
            name: escape_undecodable(redact_directories(message, private_directories))
            for name, message in failures.items()
        }
        title = escape_undecodable(directory.resolve().name)
        write_index(output_directory, title, results, messages, notes, cache)
    if failures:
        done = format_count(len(results), "recording is", "recordings are")
        summary = f"{done} done, and {format_count(len(failures), 'is', 'are')} not."
        raise UserError(escape_undecodable(" ".join([summary, *failures.values(), *notes])))
    joined = join_predictions(results)
    return replace(joined, notes=[*notes, *joined.notes])


def _find_media(manifest: SavedManifest, output_directory: Path | None) -> Path:
    """Return the manifest's media file, or else the page's copy in a result that has moved."""
    if manifest.media.is_file():
        return manifest.media
    state = manifest.get_page_state()
    if output_directory and state:
        for name in ["", *list_index_entries(output_directory)]:
            record = read_record(output_directory / name)
            if record and record.storage_id == state.storage and record.media_copy:
                return output_directory / name / record.media_copy.name
    raise manifest.rows[0].create_error(
        f"there is no file {manifest.media}. Correct the media column."
    )


def _create_manifest_request(
    manifest: SavedManifest, output_directory: Path | None, cache: Path
) -> RecordingRequest:
    media = _find_media(manifest, output_directory)
    request = _create_request(media, output_directory, cache, manifest.dialogue)
    return replace(request, saved_manifest=manifest)


def _read_manifest_rows(path: Path, columns: ColumnMap | None) -> list[Row]:
    """A workspace's `data.columns` apply to a table that has them."""
    if columns and path.is_file() and has_header(path, list_source_columns(columns)):
        return apply_column_map(read_rows(path, list_source_columns(columns)), columns)
    return read_rows(path, ["dialogue"], fallback_columns=["text"])


def _predict_manifest(
    predictor: Predictor, path: Path, output_directory: Path | None
) -> Predictions:
    """A manifest that a recording's page has saved is an edit of that recording's result."""
    rows, cache = _read_manifest_rows(path, predictor.data.columns), predictor.machine.cache
    manifests = (split_by_recording(rows) if is_saved_by_timeline_page(rows) else None) or []
    if len(manifests) == 1:
        request = _create_manifest_request(manifests[0], output_directory, cache)
        return _predict_one_recording(predictor, request, output_directory)
    if manifests and output_directory and list_index_entries(output_directory):
        requests = [_create_manifest_request(m, output_directory, cache) for m in manifests]
        names = [find_index_entry(output_directory, r.recording, r.dialogue) for r in requests]
        if all(names):
            results = {
                str(name): _predict_one_recording(predictor, request, output_directory)
                for name, request in zip(names, requests, strict=True)
            }
            return join_predictions(results)
    return predict_rows(predictor, rows, output_directory)


def predict_source(
    predictor: Predictor,
    source: Path,
    output_directory: Path | None,
    transcript: Path | None,
    speakers: Path | None,
) -> Predictions:
    """Predict a recording, a directory of recordings or a manifest."""
    if output_directory and source.is_dir() and output_directory.resolve() == source.resolve():
        raise UserError(
            f"{output_directory} holds the recordings. Name another directory for the results."
        )
    has_manifest = source.is_dir() and any(source.glob("manifest.*")) and not transcript
    if has_manifest or source.suffix.lower() in TABLE_SUFFIXES:
        if transcript or speakers:
            raise UserError(f"{source} is a manifest, and has its own text and speakers.")
        path = find_manifest(source.absolute())
        predictions = _predict_manifest(predictor, path, output_directory)
    elif source.is_dir():
        predictions = _predict_directory(predictor, source, output_directory, transcript, speakers)
    else:
        request = _create_request(source, output_directory, predictor.machine.cache)
        request = _attach_files(request, transcript, speakers)
        predictions = _predict_one_recording(predictor, request, output_directory)
    for note in predictions.notes:
        log.info(note)
    if output_directory:
        log.info(f"Page: {escape_undecodable(str(output_directory / PAGE_FILE))}")
    return predictions
