"""Implements `merc transcribe`, which writes a manifest with an empty label column."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from merc.errors import UserError, log
from merc.io.atomic import write_text
from merc.io.outputs import create_new_file
from merc.io.spreadsheets import to_csv
from merc.media.directories import assign_dialogue_names, escape_undecodable, list_recordings
from merc.media.recording import Recording
from merc.speech.discovery import find_transcript, to_utterances, validate_shared_transcript
from merc.speech.settings import TranscriptionConfig

BASE_COLUMNS = ("id", "dialogue", "speaker", "start", "end", "text", "label", "media")
# These are written only if some row has a value.
OPTIONAL_COLUMNS = ("audio_channel", "face_region", "speech_model", "speakers_model")


def _format_media_cell(media_path: Path, manifest_path: Path) -> str:
    """Return `media_path` relative to the manifest's directory."""
    relative_path = os.path.relpath(media_path.resolve(), manifest_path.parent.resolve())
    if escape_undecodable(relative_path) != relative_path:
        raise UserError(
            f"The name {escape_undecodable(str(media_path))} is not UTF-8, so a manifest cannot "
            "hold it. Rename the file or its directory."
        )
    return f"{os.curdir}{os.sep}{relative_path}"


def _format_manifest(rows: list[dict[str, Any]]) -> str:
    columns = list(BASE_COLUMNS)
    columns += [column for column in OPTIONAL_COLUMNS if any(row.get(column) for row in rows)]
    cells = [[row.get(column) for column in columns] for row in rows]
    return to_csv([columns, *cells])


def write_unlabeled_manifest(
    input_path: Path,
    output_path: Path,
    transcript_path: Path | None,
    rttm_path: Path | None,
    config: TranscriptionConfig,
) -> None:
    """Find the turns of each recording, and write them as a manifest for the user to label.

    Args:
        input_path: A recording, or a directory of recordings.
        output_path: A new .csv file, or the directory in which to write manifest.csv.
        transcript_path: A transcript to read instead of searching for one.
        rttm_path: An RTTM file with the speakers.
        config: The settings for ASR and diarization.
    """
    is_csv = output_path.suffix.lower() == ".csv"
    manifest_path = output_path if is_csv else output_path / "manifest.csv"
    with create_new_file(manifest_path, "may hold labels") as temp_path:
        media_paths = {input_path.name: input_path}
        if input_path.is_dir():
            validate_shared_transcript(transcript_path)
            listing = list_recordings(input_path)
            media_paths = listing.recordings
            for warning in listing.describe_skipped_files([transcript_path, rttm_path]):
                log.info(warning)
        media_cells = {
            name: _format_media_cell(path, manifest_path) for name, path in media_paths.items()
        }
        rows: list[dict[str, Any]] = []
        for name, dialogue in assign_dialogue_names(list(media_paths)).items():
            recording = Recording.open(media_paths[name], config.machine.cache)
            transcript = find_transcript(
                recording, transcript_path, rttm_path, config, is_one_of_many=len(media_paths) > 1
            )
            log.info(" ".join([f"{name}: {transcript.summary}", *transcript.warnings]))
            transcript = transcript.rename_speakers(config.speakers.names or {})
            utterances = to_utterances(transcript, media_cells[name], dialogue)
            model_cells = {
                f"{section}_model": str(reference)
                for section, reference in transcript.hub_models.items()
            }
            rows += [asdict(utterance) | model_cells for utterance in utterances]
        write_text(temp_path, _format_manifest(rows))
    log.info(f"Fill in the label column of {manifest_path}, then name that file in data.root.")
