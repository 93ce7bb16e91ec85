"""Loads `data.root`, which is either a corpus in its source layout or an extract directory."""

from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

from merc.artifacts.features import (
    FOLDS_COLUMN,
    MANIFEST_TABLE_FILE,
    is_extract_directory,
    read_manifest_metadata,
)
from merc.corpora.corpus import (
    MANIFEST_COLUMNS,
    PATH_COLUMNS,
    PUBLIC_CORPORA,
    Corpus,
    DataSettings,
    Utterance,
)
from merc.corpora.iemocap import build_session_cells
from merc.corpora.manifest import NOTICE_FILE, list_manifest_candidates, read_notice
from merc.corpora.media_links import resolve_media_links
from merc.corpora.reader import CorpusReader, resolve_root
from merc.corpora.split_files import expand_split_placeholder
from merc.corpora.split_record import list_record_paths, save_draw
from merc.corpora.splits import assign_splits, list_draw_keys
from merc.errors import UserError
from merc.io.tables import StoredPathConverter, read_table
from merc.plugins import load_component_class
from merc.settings import Split

DEMO_NOTICE_PREFIX = "Synthetic demo:"
DRAW_KEYS = ("dev_share", "test_share", "split_seed")


def resolve_corpus_root(settings: DataSettings) -> Path:
    """Check that `data.root` exists, and make it absolute unless it contains `{split}`."""
    root = settings.root
    has_file_per_split = None not in expand_split_placeholder(root, "data.root")
    if has_file_per_split:
        return root
    if not root.exists():
        raise UserError(
            f"{root.absolute()} does not exist. Specify a corpus directory or a manifest file."
        )
    return resolve_root(root)


def uses_extract_directory(reader: CorpusReader) -> bool:
    """Return whether `data.root` is read as an extract directory.

    If the directory also contains the source corpus, that takes precedence, so that edits apply.
    """
    root = reader.root
    if not is_extract_directory(root):
        return False
    has_source = reader.recognises(root) or (reader.columns and list_manifest_candidates(root))
    return not has_source


def detect_corpus_name(source: Path) -> str:
    """Return the built-in corpus whose layout `source` has. A manifest file is always "custom"."""
    if is_extract_directory(source):
        name = read_manifest_metadata(source).corpus
        return name if name in ("demo", *PUBLIC_CORPORA) else "custom"
    if source.is_dir() and any(source.glob("manifest.*")):
        notice = read_notice(source / NOTICE_FILE) or ""
        return "demo" if notice.startswith(DEMO_NOTICE_PREFIX) else "custom"
    for name in PUBLIC_CORPORA:
        if load_component_class("corpus", name).recognises(source):
            return name
    return "custom"


def read_stored_utterances(extract_directory: Path) -> list[Utterance]:
    """Read the utterances of an extract directory's manifest, with absolute media paths."""
    path_resolver = StoredPathConverter(extract_directory)
    table, _ = read_table(extract_directory / MANIFEST_TABLE_FILE, MANIFEST_COLUMNS)
    utterances = []
    for row in table.to_pylist():
        for column in PATH_COLUMNS:
            if row[column]:
                row[column] = path_resolver.to_absolute(row[column])
        utterances.append(Utterance(**row))
    return resolve_media_links(utterances, extract_directory)


def read_stored_folds(extract_directory: Path) -> list[list[Split]]:
    """Read every utterance's split for each fold of an extract directory, which may have none."""
    if not read_manifest_metadata(extract_directory).fold_count:
        return []
    table, _ = read_table(extract_directory / MANIFEST_TABLE_FILE, [FOLDS_COLUMN])
    return [list(splits) for splits in zip(*table[FOLDS_COLUMN].to_pylist(), strict=True)]


def _read_extract_directory(root: Path, settings: DataSettings) -> Corpus:
    metadata = read_manifest_metadata(root)
    corpus_name = metadata.corpus
    if settings.corpus != corpus_name or settings.task not in (None, metadata.task):
        raise UserError(
            f"{root} contains features of {corpus_name}, whose labels are fixed. Set "
            f"data.corpus={corpus_name} and data.task=null."
        )
    utterances = read_stored_utterances(root)
    return Corpus(
        corpus_name,
        utterances,
        labels=metadata.labels,
        task=metadata.task,
        notice=metadata.notice,
        warnings=["Features are read from this extract directory, and are not extracted again."],
        cells=build_session_cells(utterances) if corpus_name == "iemocap" else {},
        folds=read_stored_folds(root),
        settings=metadata.settings,
    )


def _read_root(reader: CorpusReader, cache_directory: Path) -> Corpus:
    root = resolve_corpus_root(reader)
    if uses_extract_directory(reader):
        return _read_extract_directory(root, reader)
    if reader.corpus == "demo":
        detected_name = detect_corpus_name(root)
        if detected_name not in ("demo", "custom"):
            raise UserError(
                f"{root} contains {detected_name}, but data.corpus is demo. Set "
                f"data.corpus={detected_name}."
            )
    corpus = reader.read(root, cache_directory)
    if reader.corpus == "demo" and not corpus.notice:
        corpus.warnings.append(
            "This uses the demo's small preset. For real data, set data.corpus=custom."
        )
    return corpus


def _drop_unlabelled(corpus: Corpus) -> Corpus:
    is_labelled = [utterance.label is not None for utterance in corpus.utterances]
    if not any(is_labelled):
        raise UserError("data.drop_unlabelled is true, and no utterance has a label.")
    warning = f"Dropped {is_labelled.count(False):,} unlabelled utterances."
    return replace(
        corpus,
        utterances=list(compress(corpus.utterances, is_labelled)),
        folds=[list(compress(splits, is_labelled)) for splits in corpus.folds],
        warnings=[*corpus.warnings, warning],
    )


def _list_record_paths(reader: CorpusReader, corpus: Corpus) -> list[Path]:
    if corpus.name in PUBLIC_CORPORA:  # its labels are fixed, so its drawn splits are too
        return []
    has_directory = reader.directory.is_dir() and not uses_extract_directory(reader)
    return list_record_paths(reader.directory if has_directory else None)


def _validate_settings_take_effect(reader: CorpusReader, corpus: Corpus) -> None:
    """Reject a `data` key that neither changes `corpus` nor agrees with its extract directory."""
    configured = reader.dump_row_settings()
    draw_keys = list_draw_keys(corpus, reader)
    reasons: dict[str, str] = {}
    if uses_extract_directory(reader):
        for key in configured.keys() - {"drop_unlabelled", *draw_keys}:
            if configured[key] != (corpus.settings or {}).get(key):
                reasons[key] = f"{reader.root} is an extract directory that was made without it"
    else:
        for key in set(DRAW_KEYS) - set(draw_keys):
            reasons[key] = f"{reader.root} has its own splits"
        if reader.folds:
            reasons["test_share"] = "data.folds decides the size of the test split"
        reasons |= dict.fromkeys(reader.unread_keys, f"the {reader.corpus} reader does not read it")
        if reader.task:
            configured["task"] = reader.task
    for key, value in configured.items():
        if key in reasons:
            raise UserError(
                f"data.{key} is {value!r}, which has no effect: {reasons[key]}. Set it to null."
            )


def read_corpus(reader: CorpusReader, cache_directory: Path) -> Corpus:
    """Read `data.root`, and draw the splits or folds that it lacks."""
    corpus = _read_root(reader, cache_directory)
    _validate_settings_take_effect(reader, corpus)
    settings: dict[str, Any] | None = reader.dump_row_settings()
    if uses_extract_directory(reader):
        settings = None if corpus.settings is None else corpus.settings | reader.dump_row_settings()
    corpus = replace(corpus, settings=settings)
    if reader.drop_unlabelled:
        corpus = _drop_unlabelled(corpus)
    return assign_splits(corpus, reader, _list_record_paths(reader, corpus))


def record_splits(reader: CorpusReader, corpus: Corpus) -> None:
    """Store the splits that were drawn for `corpus`, unless they cannot train a model."""
    paths = _list_record_paths(reader, corpus)
    if paths and corpus.draw and not corpus.training_error_message:
        save_draw(paths[0], corpus.draw)
