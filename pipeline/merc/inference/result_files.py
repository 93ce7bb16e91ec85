"""The names and contents of the files in a recording's result directory."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from merc.inference.corrections.record import CorrectionRecord
from merc.inference.corrections.speakers import SPEAKERS_FILE, format_speakers
from merc.inference.corrections.state import CorrectedTurn
from merc.inference.corrections.webvtt import TRANSCRIPT_FILE, format_transcript
from merc.inference.page import PageContext, render_page
from merc.inference.predictor import Predictions
from merc.io.spreadsheets import to_csv
from merc.transcripts.elan import to_eaf
from merc.transcripts.nist import to_rttm
from merc.transcripts.praat import to_textgrid
from merc.transcripts.subtitles import to_srt, to_webvtt
from merc.transcripts.tiers import build_tiers
from merc.transcripts.turns import NO_TEXT_PLACEHOLDER, Turn

PREDICTIONS_FILE = "predictions.csv"
PAGE_FILE = "report.html"
SRT_FILE = "emotions.srt"
WEBVTT_FILE = "emotions.vtt"


def format_predictions(predictions: Predictions) -> str:
    return to_csv([predictions.columns, *predictions.list_cells()])


def format_recording_files(
    predictions: Predictions,
    corrected_turns: Sequence[CorrectedTurn],
    record: CorrectionRecord,
    page_context: PageContext,
) -> dict[str, str]:
    """Return the content of each file, by its name."""
    turns: list[Turn] = list(corrected_turns)
    duration = record.duration
    emotions, labelled_turns = [], []
    for turn, row in zip(turns, predictions.rows, strict=True):
        emotion = row["prediction"]
        if row["corrected_label"]:
            emotion = f"{row['corrected_label']} (corrected)"
        emotions.append(emotion)
        text = f"[{emotion}] {turn.text or NO_TEXT_PLACEHOLDER}" if emotion else turn.text
        labelled_turns.append(replace(turn, text=text))
    tiers = build_tiers(turns, emotions, duration)
    return {
        TRANSCRIPT_FILE: format_transcript(corrected_turns, duration, record.revision_id),
        SPEAKERS_FILE: format_speakers(turns, predictions, duration, record.revision_id),
        WEBVTT_FILE: to_webvtt(labelled_turns, duration),
        SRT_FILE: to_srt(labelled_turns, duration),
        "emotions.eaf": to_eaf(tiers, page_context.media),
        "emotions.TextGrid": to_textgrid(tiers, duration),
        "speakers.rttm": to_rttm(turns, PurePosixPath(page_context.title).stem, duration),
        PREDICTIONS_FILE: format_predictions(predictions),
        PAGE_FILE: render_page(predictions, page_context),
    }
