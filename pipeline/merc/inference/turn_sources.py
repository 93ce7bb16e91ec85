"""Decides when a recording's turns are found again, and when its record keeps the stored ones."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from merc.corpora.name_normalization import casefold_name
from merc.errors import UserError
from merc.inference.corrections.documents import DocumentEditor
from merc.inference.corrections.record import CorrectionRecord, SourceMetadata
from merc.inference.corrections.saved_manifest import SavedManifest, apply_saved_manifest
from merc.inference.corrections.sources import EARLIEST_TIMESTAMP_MS, update_source
from merc.inference.predictor import Predictor
from merc.io.digests import compute_digest, compute_file_digest
from merc.media.directories import escape_undecodable
from merc.media.recording import Recording
from merc.speech.discovery import find_transcript, read_sidecar_transcript, to_utterances
from merc.speech.settings import TranscriptionConfig
from merc.transcripts.sidecars import find_sidecars
from merc.transcripts.turns import Transcript

FACE_SPEAKERS_NOTE = "Speakers are named after the face that is seen to speak, where there is one."
UNHASHED_KEYS = {"any_language", "names"}  # the turns need not be found again for these


@dataclass(frozen=True)
class RecordingRequest:
    recording: Recording
    dialogue: str
    transcript: Path | None = None
    speakers: Path | None = None  # an RTTM file
    saved_manifest: SavedManifest | None = None
    is_page_copy: bool = False  # the user named the page's copy, not the original
    is_one_of_many: bool = False  # `transcript` and `speakers` are for several recordings


def _hash_inputs(request: RecordingRequest, config: TranscriptionConfig) -> dict[str, str]:
    """Return a hash of each file and non-default setting that the turns depend on."""
    media = request.recording.path
    files = {"transcript": request.transcript, "speakers": request.speakers}
    hashes = {name: compute_file_digest(p) if p.is_file() else "" for name, p in files.items() if p}
    rttm_paths = find_sidecars(media, [".rttm"])
    if rttm_paths:
        hashes["sidecar speakers"] = compute_file_digest(rttm_paths[0])
    with suppress(UserError):  # reported if the turns are found again
        sidecar = read_sidecar_transcript(media, config.speech.tiers)
        if sidecar:
            hashes["sidecar transcript"] = compute_digest(list(map(vars, sidecar.turns)))
    for section, settings in (("speech", config.speech), ("speakers", config.speakers)):
        values = settings.model_dump(mode="json", exclude_defaults=True, exclude=UNHASHED_KEYS)
        hashes |= {f"{section}.{name}": compute_digest(value) for name, value in values.items()}
    return hashes


def _find_turns(request: RecordingRequest, predictor: Predictor) -> Transcript:
    recording, config = request.recording, predictor.transcription_config
    transcript = find_transcript(
        recording, request.transcript, request.speakers, config, request.is_one_of_many
    )
    if transcript.lacks_speaker_network and recording.has_video:
        utterances = to_utterances(transcript, recording.path, request.dialogue)
        people = predictor.identify_speakers_by_face(utterances)
        if any(people):
            transcript = transcript.assign_numbered_speakers(people).add_warnings(
                FACE_SPEAKERS_NOTE
            )
    return transcript.rename_speakers(config.speakers.names or {})


def _apply_configured_names(record: CorrectionRecord, names: dict[str, str]) -> None:
    """Apply those of `speakers.names` that the stored turns do not have yet."""
    applied_names = record.source_metadata.speaker_names
    if applied_names is None:  # unknown; applying a swap twice would undo it
        applied_names = {old: new for old, new in names.items() if old in names.values()}
    new_names = {}
    for old_name, name in names.items():
        if applied_names.get(old_name) != name:
            new_names[casefold_name(applied_names.get(old_name, old_name))] = name
    document_id = f"speakers.names@{record.revision_id}"
    editor = DocumentEditor(record, document_id, record.revisions, EARLIEST_TIMESTAMP_MS)
    editor.rename_speakers(new_names)
    editor.commit("speakers.names")
    record.source_metadata.speaker_names = applied_names | names


def _is_source_current(
    record: CorrectionRecord,
    request: RecordingRequest,
    config: TranscriptionConfig,
    hashes: dict[str, str],
) -> bool:
    """Corrected turns stay until a run brings a file or a setting that they were not made from."""
    if not record.has_corrections:
        return False
    stored_hashes = record.source_metadata.input_hashes
    if stored_hashes is None:
        return not (request.transcript or request.speakers or config.speech.force)
    return hashes.items() <= stored_hashes.items()


def update_turns(
    record: CorrectionRecord, request: RecordingRequest, predictor: Predictor, has_source: bool
) -> list[str]:
    """Bring `record` up to date with the request's transcript or manifest, and return warnings.

    Args:
        record: The recording's record, which may be empty.
        request: What the command names.
        predictor: Has the settings, and names speakers by their faces where it must.
        has_source: Whether the command asks for the stored turns, by naming transcript.vtt.
    """
    config, warnings = predictor.transcription_config, []
    is_other_source_named = request.transcript or request.speakers or config.speech.force
    has_source = has_source or (request.is_page_copy and not is_other_source_named)
    if request.saved_manifest:
        if config.speech.force:
            path = request.saved_manifest.path
            raise UserError(f"speech.force (--whisper) is true, but {path} has its own turns.")
        warnings = apply_saved_manifest(record, request.saved_manifest)
    elif not (has_source and record.revisions):
        hashes = _hash_inputs(request, config)
        if not _is_source_current(record, request, config, hashes):
            transcript = _find_turns(request, predictor)
            record.source_metadata = SourceMetadata(
                description=escape_undecodable(transcript.source),
                warnings=list(map(escape_undecodable, transcript.warnings)),
                is_transcribed=transcript.is_transcribed,
                hub_models=transcript.hub_models,
                input_hashes=hashes,
                speaker_names=config.speakers.names or {},
            )
            return update_source(record, transcript)
        if record.source_metadata.input_hashes is None:
            record.source_metadata.input_hashes = hashes
    if config.speakers.names:
        _apply_configured_names(record, config.speakers.names)
    return warnings
