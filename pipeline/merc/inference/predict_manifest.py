"""Predicts the rows of a manifest, which may name any number of recordings or none."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from merc.corpora.corpus import Utterance
from merc.corpora.labels import normalize_labels
from merc.corpora.manifest import (
    is_saved_by_timeline_page,
    read_utterances,
    validate_ids_and_splits,
)
from merc.corpora.split_files import SPLIT_ALIASES
from merc.errors import UserError
from merc.inference.corrections.documents import make_turn_key
from merc.inference.corrections.record import ID_LENGTH
from merc.inference.corrections.saved_manifest import PageState, parse_page_state
from merc.inference.manifest_cells import add_manifest_cells
from merc.inference.page import PageContext, render_page
from merc.inference.predictor import Predictions, Predictor
from merc.inference.result_directory import claim_output, open_result_directory
from merc.inference.result_files import PAGE_FILE, PREDICTIONS_FILE, format_predictions
from merc.inference.run_record import RunRecord
from merc.io.digests import compute_digest
from merc.io.tabular import Row
from merc.media.directories import escape_undecodable
from merc.transcripts.language import detect_turn_languages


def _detect_languages(utterances: Sequence[Utterance], configured: str | None) -> list[str | None]:
    """Return the language of each utterance, judged with the others of its dialogue."""
    if configured:
        return [configured] * len(utterances)
    texts = defaultdict(list)
    for utterance in utterances:
        texts[utterance.dialogue].append(utterance.text)
    languages = {dialogue: iter(detect_turn_languages(lines)) for dialogue, lines in texts.items()}
    return [next(languages[utterance.dialogue]) for utterance in utterances]


def _render_page(
    predictions: Predictions, states: Sequence[PageState | None], title: str, directory: Path
) -> str:
    """A saved manifest's page keeps the turn keys and the browser storage of its first page."""
    rows = []
    timestamps: dict[str, dict[str, int]] = {}
    for row, state in zip(predictions.rows, states, strict=True):
        if state and state.turn not in timestamps:
            key = state.turn
        else:
            key = make_turn_key([row["id"], row["start"], row["text"]], timestamps)
        timestamps[key] = state.edited if state else {}
        rows.append(row | {"key": key, "edited": timestamps[key]})
    new_storage_id = compute_digest([title, str(directory.resolve())])[:ID_LENGTH]
    page_context = PageContext(
        title=title,
        file_stem=Path(title).stem,
        storage_id=next((state.storage for state in states if state), new_storage_id),
        directory=directory,
        timestamps={key: edited for key, edited in timestamps.items() if edited},
    )
    return render_page(replace(predictions, rows=rows), page_context)


def predict_rows(
    predictor: Predictor, rows: list[Row], output_directory: Path | None
) -> Predictions:
    """Predict a manifest's rows. Without a `dialogue` column they are one conversation."""
    if output_directory:
        claim_output(output_directory)
    if rows and not {"text", "media", "audio"} & rows[0].cells.keys():
        raise UserError(f"{rows[0].path} has neither text nor media among its columns.")
    splits = {row.number: SPLIT_ALIASES.get((row.get("split") or "").lower()) for row in rows}
    rows = [
        replace(row, cells={"dialogue": "dialogue"} | row.cells | {"split": ""}) for row in rows
    ]
    spoken_rows, utterances = read_utterances(rows)
    validate_ids_and_splits(spoken_rows, utterances)
    states = [parse_page_state(row) for row in spoken_rows]
    languages = _detect_languages(utterances, predictor.transcription_config.speech.language)
    is_saved_by_page = is_saved_by_timeline_page(rows)
    if is_saved_by_page:
        languages = [row.get("language") or languages[i] for i, row in enumerate(spoken_rows)]
    predictions = predictor.predict(utterances, languages)

    labels = normalize_labels(spoken_rows)
    no_labels: list[str | None] = [None] * len(labels)
    source_labels, corrected_labels = (
        (no_labels, labels) if is_saved_by_page else (labels, no_labels)
    )
    source_utterances = [
        replace(utterance, label=label, split=splits[row.number])
        for utterance, row, label in zip(utterances, spoken_rows, source_labels, strict=True)
    ]
    in_spoken_order = add_manifest_cells(predictions, source_utterances, corrected_labels)
    by_number = dict(zip((row.number for row in spoken_rows), in_spoken_order.rows, strict=True))
    in_listed_order = replace(in_spoken_order, rows=[by_number[row.number] for row in rows])
    if output_directory:
        title = escape_undecodable(rows[0].path.name) if rows else "no rows"
        files = {
            PREDICTIONS_FILE: format_predictions(in_listed_order),
            PAGE_FILE: _render_page(in_spoken_order, states, title, output_directory),
        }
        run = RunRecord(merc_predict=1, extractor_models=predictions.hub_models)
        with open_result_directory(output_directory, predictor.machine.cache) as directory:
            directory.write_table(files, run)
    return in_listed_order
