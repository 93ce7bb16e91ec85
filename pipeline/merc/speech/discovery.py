"""Finds a recording's turns: in a given file, a sidecar file, a subtitle track, or by ASR."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from merc.corpora.corpus import MAX_DIALOGUE_UTTERANCES, Utterance
from merc.corpora.name_normalization import build_spelling_map
from merc.errors import UserError, log
from merc.io.tabular import TABLE_SUFFIXES
from merc.media.container import MediaError
from merc.media.recording import Recording
from merc.media.subtitles import has_subtitle_track, read_embedded_cues
from merc.plurals import format_count
from merc.speech.settings import TranscriptionConfig
from merc.speech.transcriber import Transcriber
from merc.transcripts.cues import convert_cues
from merc.transcripts.formats import read_transcript
from merc.transcripts.language import detect_turn_languages
from merc.transcripts.nist import find_speakers, read_rttm
from merc.transcripts.sidecars import find_sidecars, read_sidecar
from merc.transcripts.turns import Transcript, Turn

MAX_TURNS = 30_000
# Only these formats state the recording that each line belongs to.
MULTI_RECORDING_SUFFIXES = (*TABLE_SUFFIXES, ".stm", ".rttm")


def read_sidecar_transcript(media_path: Path, tier_names: Sequence[str] = ()) -> Transcript | None:
    """Return the transcript in the sidecar file of `media_path`, or None if it has none."""
    transcript, _ = read_sidecar(media_path, tier_names)
    return transcript


def validate_shared_transcript(transcript_path: Path | None) -> None:
    """Raise `UserError` if the format of `transcript_path` cannot describe several recordings."""
    if transcript_path and transcript_path.suffix.lower() not in MULTI_RECORDING_SUFFIXES:
        raise UserError(
            f"{transcript_path} fits one recording, not a directory. Put each recording's "
            "transcript beside it, with the same name."
        )


def _read_or_transcribe(transcriber: Transcriber, rttm_segments: list[Turn]) -> Transcript:
    """Return the transcript of a sidecar file, or else of a subtitle track, or else of Whisper."""
    media_path = transcriber.recording.path
    speech = transcriber.config.speech
    if speech.force:
        return transcriber.transcribe(rttm_segments)
    sidecar, warnings = read_sidecar(media_path, speech.tiers)
    if sidecar:
        return sidecar.add_warnings(*warnings)
    cues = read_embedded_cues(media_path)
    if cues:
        transcript = convert_cues(cues, is_escaped=True, source="the subtitle track")
        return transcript.add_warnings(*warnings)
    if has_subtitle_track(media_path):
        warnings.append("Skipped: a subtitle track that is empty or consists of bitmaps.")
    if warnings:
        log.warning(" ".join(warnings))  # at once, since transcription takes minutes
    return transcriber.transcribe(rttm_segments).add_warnings(*warnings)


def _assign_speakers(
    transcript: Transcript, rttm_speakers: list[str | None], transcriber: Transcriber
) -> Transcript:
    """Fill in the missing speakers: from `rttm_speakers`, one for each turn, then by voice."""
    spellings = build_spelling_map(turn.speaker for turn in transcript.turns)
    turns = [
        replace(turn, speaker=spellings[turn.speaker] or rttm_speaker)
        for turn, rttm_speaker in zip(transcript.turns, rttm_speakers, strict=True)
    ]
    transcript = replace(transcript, turns=transcriber.assign_channels(turns))
    if not transcript.has_speakers:
        return transcript if transcript.is_transcribed else transcriber.diarize(transcript)
    # In the timeline page, a user may clear a speaker on purpose.
    if not transcript.is_transcribed and not transcript.is_saved_by_page:
        transcript = transcriber.fill_missing_speakers(transcript)
    missing_count = sum(not turn.speaker for turn in transcript.turns)
    if missing_count:
        return transcript.add_warnings(
            f"No speaker is known for {missing_count} of {format_count(len(turns), 'turn')}."
        )
    return transcript


def _assign_languages(transcript: Transcript, language: str | None) -> Transcript:
    """Give `language`, or else the detected one, to each turn that has none."""
    if all(turn.language for turn in transcript.turns):
        return transcript
    texts = [turn.text for turn in transcript.turns]
    codes = [language] * len(texts) if language else detect_turn_languages(texts)
    turns = [
        replace(turn, language=turn.language or code)
        for turn, code in zip(transcript.turns, codes, strict=True)
    ]
    return replace(transcript, turns=turns)


def _validate_turn_count(transcript: Transcript) -> None:
    if len(transcript.turns) > MAX_TURNS:
        raise UserError(
            f"{transcript.source} has {len(transcript.turns):,} turns; the limit is {MAX_TURNS:,}."
        )


def find_transcript(
    recording: Recording,
    transcript_path: Path | None,
    rttm_path: Path | None,
    config: TranscriptionConfig,
    is_one_of_many: bool = False,
) -> Transcript:
    """Return the turns of `recording`, with speakers, channels and languages where known.

    Args:
        recording: The recording.
        transcript_path: A transcript or RTTM file. Without a transcript, the turns come from a
            sidecar file, a subtitle track or Whisper, in that order.
        rttm_path: An RTTM file with the speakers, or None to look for a sidecar.
        config: The settings for ASR and diarization.
        is_one_of_many: Whether the given files apply to several recordings, and so must name
            this one.
    """
    media_path = recording.path
    transcriber = Transcriber(recording, config)
    if transcript_path and transcript_path.suffix.lower() == ".rttm":
        rttm_path = transcript_path
        transcript_path = None
    if transcript_path and config.speech.force:
        raise UserError(
            f"speech.force (--whisper) is true, but the transcript {transcript_path} is also "
            "given. Omit one of them."
        )

    is_shared_rttm = is_one_of_many and rttm_path is not None
    rttm_path = rttm_path or next(iter(find_sidecars(media_path, [".rttm"])), None)
    rttm_segments = read_rttm(rttm_path, media_path, is_shared_rttm) if rttm_path else []
    transcript = None
    if transcript_path:
        tier_names = config.speech.tiers
        transcript = read_transcript(transcript_path, media_path, is_one_of_many, tier_names)
    try:
        transcript = transcript or _read_or_transcribe(transcriber, rttm_segments)
        _validate_turn_count(transcript)
        spans = [(turn.start, turn.end) for turn in transcript.turns]
        rttm_speakers = find_speakers(rttm_segments, spans)
        transcript = _assign_speakers(transcript, rttm_speakers, transcriber)
        transcript = _assign_languages(transcript, config.speech.language)
    except MediaError as error:
        raise UserError(f"{media_path} cannot be read ({error.detail}).") from None

    warnings = [*recording.warnings, *transcript.warnings]
    if rttm_path and transcript.turns and not any(rttm_speakers):
        warnings.append(f"{rttm_path.name} has no speaker at the times of these turns.")
    late_count = sum(turn.start >= (recording.duration or math.inf) for turn in transcript.turns)
    if late_count:
        warnings.append(
            f"The recording ends before {format_count(late_count, 'turn')} of "
            f"{len(transcript.turns):,}, so only the text is used there."
        )
    return replace(
        transcript,
        warnings=warnings,
        lacks_speaker_network=transcriber.lacks_speaker_network,
        hub_models=transcriber.hub_models,
    )


def _create_utterance_id(dialogue: str, index: int, used_ids: Collection[str | None]) -> str:
    utterance_id = f"{dialogue}_{index}"
    while utterance_id in used_ids:
        utterance_id += "+"
    return utterance_id


def to_utterances(transcript: Transcript, media_path: Path | str, dialogue: str) -> list[Utterance]:
    """Convert the turns to utterances of the dialogue named `dialogue`.

    More than MAX_DIALOGUE_UTTERANCES turns are split into several dialogues of equal size.
    """
    turn_count = len(transcript.turns)
    part_count = math.ceil(turn_count / MAX_DIALOGUE_UTTERANCES)
    used_ids = {turn.id for turn in transcript.turns}
    utterances = []
    for index, turn in enumerate(transcript.turns):
        part_number = index * part_count // turn_count + 1
        utterance = Utterance(
            id=turn.id or _create_utterance_id(dialogue, index, used_ids),
            dialogue=dialogue if part_count == 1 else f"{dialogue} part {part_number}",
            speaker=turn.speaker,
            start=turn.start,
            end=turn.end,
            text=turn.text,
            media=str(media_path),
            face_region=turn.face_region,
            audio_channel=turn.audio_channel,
            label=turn.label,
        )
        utterances.append(utterance)
    return utterances
