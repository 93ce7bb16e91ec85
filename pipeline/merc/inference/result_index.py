"""The index page and the joint predictions.csv of a directory of recordings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from merc.errors import UserError
from merc.inference.page import render_index
from merc.inference.predictor import Predictions
from merc.inference.result_directory import open_result_directory, read_recording_hash
from merc.inference.result_files import PAGE_FILE, PREDICTIONS_FILE, format_predictions
from merc.inference.run_record import RunRecord, read_run_record
from merc.io.private_paths import redact_directories
from merc.io.tabular import normalize_column_name, read_rows, read_text
from merc.media.directories import assign_dialogue_names, escape_undecodable
from merc.media.recording import Recording


def join_predictions(results: Mapping[str, Predictions]) -> Predictions:
    """Return one table with a `recording` column. A note that not all share gets their name."""
    columns = dict.fromkeys(["recording"])
    rows, labels, notes, hub_models = [], [], [], {}
    for result in results.values():
        columns |= dict.fromkeys(result.columns)
        labels += result.labels
        hub_models.update(result.hub_models)
    common_notes = set.intersection(*(set(result.notes) for result in results.values()))
    for name, result in results.items():
        rows += [columns | row | {"recording": name} for row in result.rows]
        notes += [note if note in common_notes else f"{name}: {note}" for note in result.notes]
    return replace(
        next(iter(results.values())),
        columns=list(columns),
        rows=rows,
        labels=list(dict.fromkeys(labels)),
        notes=list(dict.fromkeys(notes)),
        hub_models=hub_models,
    )


def list_index_entries(directory: Path) -> list[str]:
    """Return the names of the recordings in the index in `directory`, failed ones included."""
    run = read_run_record(directory)
    names = sorted({*run.recordings, *run.failures}, key=Path) if run else []
    # Results get shared, and an index must not name a directory outside its own.
    return [name for name in names if not Path(name).anchor and ".." not in Path(name).parts]


def find_parent_index(directory: Path) -> tuple[Path, str] | None:
    """Return the index directory that lists the result `directory`, and its name there."""
    directory = directory.resolve()
    for parent in directory.parents:
        name = directory.relative_to(parent).as_posix()
        if name in list_index_entries(parent):
            return parent, name
    return None


def find_index_entry(directory: Path, recording: Recording, dialogue: str | None) -> str | None:
    """Return the name of `recording` in the index in `directory`, or None if it is not listed."""
    dialogues = assign_dialogue_names(list_index_entries(directory))
    path = escape_undecodable(recording.path.as_posix())
    candidates = []
    for name, entry_dialogue in dialogues.items():
        has_same_path = path.endswith(f"/{name}")
        has_same_dialogue = dialogue in (entry_dialogue, Path(name).stem)
        if not (has_same_path or has_same_dialogue or name == recording.name):
            continue
        has_same_content = read_recording_hash(directory / name) == recording.content_hash
        if has_same_content or has_same_path:
            rank = has_same_content, has_same_path and len(name), name == recording.name
            candidates.append((rank, name))
    return max(candidates)[1] if candidates else None


def _read_stored_result(directory: Path, template: Predictions) -> Predictions:
    """Read a recording's result. One of 0.4.0 is taken to have the columns of `template`."""
    run = read_run_record(directory)
    path = directory / PREDICTIONS_FILE
    if run is None or not path.is_file():
        raise UserError("Its result is incomplete. Predict it again.")
    columns = run.columns or template.columns
    has_rows = "\n" in read_text(path).strip()
    stored_rows = read_rows(path, ["id", "prediction"]) if has_rows else []
    rows = [
        {name: row.get_raw(normalize_column_name(name)) for name in columns} for row in stored_rows
    ]
    labels = [name.removeprefix("p_") for name in columns if name.startswith("p_")]
    labels += sorted({row["prediction"] for row in rows if row["prediction"]} - set(labels))
    return Predictions(columns, rows, labels, run.notes, hub_models=run.extractor_models)


def _format_index(
    title: str,
    results: Mapping[str, Predictions],
    failures: Mapping[str, str],
    notes: Sequence[str],
) -> tuple[dict[str, str], RunRecord]:
    joined = join_predictions(results)
    page = render_index(replace(joined, notes=[*notes, *joined.notes]), title, results, failures)
    run = RunRecord(
        merc_predict=1,
        extractor_models=joined.hub_models,
        title=title,
        recordings=list(results),
        failures=dict(failures),
        notes=list(notes),
    )
    return {PREDICTIONS_FILE: format_predictions(joined), PAGE_FILE: page}, run


def write_index(
    directory: Path,
    title: str,
    results: Mapping[str, Predictions],
    failures: Mapping[str, str],
    notes: Sequence[str],
    cache: Path,
) -> None:
    with open_result_directory(directory, cache) as result_directory:
        result_directory.write_table(*_format_index(title, results, failures, notes))


def update_index(directory: Path, name: str, predictions: Predictions, cache: Path) -> None:
    """Put one recording's new `predictions` into an index, beside the others' stored results."""
    with open_result_directory(directory, cache) as result_directory:
        run = read_run_record(directory) or RunRecord(merc_predict=1)
        results, failures = {}, {}
        for entry in list_index_entries(directory):
            if entry == name:
                results[entry] = predictions
            elif entry in run.failures:
                failures[entry] = run.failures[entry]
            else:
                try:
                    results[entry] = _read_stored_result(directory / entry, predictions)
                except UserError as error:
                    failures[entry] = redact_directories(str(error), [directory])
        title = run.title or escape_undecodable(directory.resolve().name)
        result_directory.write_table(*_format_index(title, results, failures, run.notes))
