"""Writes a corpus's extract directory, and never replaces existing vectors with an empty table."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path

from merc.artifacts.features import (
    EXTRACT_TABLE_FILES,
    Status,
    compute_media_digest,
    get_features_path,
    read_feature_metadata,
    read_text_extractor_metadata,
)
from merc.corpora.corpus import MANIFEST_COLUMNS, Corpus, list_input_files
from merc.corpora.loading import read_stored_folds, read_stored_utterances
from merc.errors import UserError, log
from merc.io.digests import FileMetadataCache
from merc.io.outputs import OutputDirectory, OutputManifest
from merc.io.tables import read_header, read_table
from merc.settings import MODALITIES, Modality

MEDIA_COLUMNS = ("start", "end", "media", "audio", "audio_start", "audio_end", "audio_channel")
# Listed by exclusion, so that a new column invalidates vectors until it is known not to.
UNREAD_COLUMNS = {
    "text": ("label", "split", "face_region", *MEDIA_COLUMNS),
    "audio": ("label", "split", "face_region", "text", "dialogue", "speaker"),
    "face": ("label", "split", "text"),
}


def _find_merc_tables(directory: Path) -> OutputManifest:
    """Return the tables in `directory` that have merc's header, without checksums."""
    return dict.fromkeys(name for name in EXTRACT_TABLE_FILES if read_header(directory / name))


class ExtractDirectoryWriter:
    """An extract directory that is about to be written.

    Construction fails if existing vectors would be lost, so it should precede the extraction.

    Args:
        path: The extract directory.
        corpus: The corpus whose manifest will be written.
        modalities: The modalities that will be extracted.

    Attributes:
        retained_modalities: The other modalities that already have vectors. Their tables stay.
        renewed: The modalities whose tables the caller must write.
    """

    def __init__(self, path: Path, corpus: Corpus, modalities: Collection[Modality]) -> None:
        self.path = path
        self.corpus = corpus
        self.output = OutputDirectory(path, "extract", _find_merc_tables).check_writable(
            EXTRACT_TABLE_FILES
        )
        self.retained_modalities = [
            modality
            for modality in MODALITIES
            if modality not in modalities and self._has_vectors(modality)
        ]
        self.modalities_to_write = [
            modality for modality in MODALITIES if modality not in self.retained_modalities
        ]
        if self.retained_modalities:
            self._validate_unchanged_rows()

    def _validate_unchanged_rows(self) -> None:
        """Reject a corpus that differs from the stored one in an input of retained vectors."""
        stored_rows = read_stored_utterances(self.path)
        for modality in self.retained_modalities:
            columns = [
                column for column in MANIFEST_COLUMNS if column not in UNREAD_COLUMNS[modality]
            ]
            if modality == "text" and read_text_extractor_metadata(self.path)[0].get("encoder"):
                columns.append("split")  # it determines a fine-tuned encoder's data and context
                if read_stored_folds(self.path) != self.corpus.folds:
                    raise self._create_data_loss_error(modality, "folds")
            for column in columns:
                get_value = attrgetter(column)
                stored_values = list(map(get_value, stored_rows))
                if stored_values != list(map(get_value, self.corpus.utterances)):
                    changed_input = f"rows (column {column!r} differs)"
                    raise self._create_data_loss_error(modality, changed_input)

    def _has_vectors(self, modality: Modality) -> bool:
        path = get_features_path(self.path, modality)
        if not read_header(path):
            return False
        table, _ = read_table(path, ["status"])
        return Status.OK in table["status"].to_pylist()

    def _create_data_loss_error(self, modality: Modality, changed_input: str) -> UserError:
        return UserError(
            f"{get_features_path(self.path, modality)} holds vectors of other {changed_input}, and "
            f"would be emptied. Extract {modality} too, or choose another directory."
        )

    def validate_unchanged_media(self, cache_directory: Path) -> None:
        """Raise a UserError if the media of a retained table changed since its extraction.

        The vectors remain valid if all of their media files have been deleted.
        """
        for modality in self.retained_modalities:
            stored_digests = read_feature_metadata(self.path, modality).media_digests
            for kind, paths in list_input_files(self.corpus.utterances, modality).items():
                existing_files = [path for path in map(Path, paths) if path.is_file()]
                if not existing_files or kind not in stored_digests:
                    continue
                with FileMetadataCache(cache_directory, str(self.path.resolve())) as file_hashes:
                    digest = compute_media_digest(map(file_hashes.get, existing_files))
                    if digest != stored_digests[kind]:
                        raise self._create_data_loss_error(modality, "media")

    @contextmanager
    def write_atomically(self) -> Iterator[Path]:
        """Yield a temporary directory for the new tables, then add the manifest and commit."""
        retained_files = [
            get_features_path(self.path, modality).name for modality in self.retained_modalities
        ]
        with self.output.stage_files(retained_files) as temp_directory:
            yield temp_directory
            self.corpus.write(temp_directory, self.path)
        for modality in self.retained_modalities:
            log.info(f"{modality}: kept the existing vectors")
