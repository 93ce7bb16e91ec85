"""Feature extraction for a corpus, either in one call or in the steps that DVC runs as stages."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from merc.artifacts.encoders import compute_encoder_digest, get_encoder_directory, install_encoder
from merc.artifacts.features import (
    Status,
    get_features_path,
    merge_fold_tables,
    read_feature_metadata,
    read_features,
    read_text_extractor_metadata,
    write_features,
)
from merc.artifacts.table_metadata import FeatureTableMetadata
from merc.corpora.corpus import Corpus
from merc.corpora.extract_directory import ExtractDirectoryWriter
from merc.corpora.loading import (
    read_corpus,
    read_stored_folds,
    record_splits,
    resolve_corpus_root,
    uses_extract_directory,
)
from merc.corpora.media_links import strip_common_directories
from merc.corpora.reader import CorpusReader
from merc.errors import UserError, log
from merc.extraction.audit import audit_corpus, validate_media_paths
from merc.extraction.conflicts import validate_extractor_settings
from merc.extraction.job import Job, create_unextracted_table, summarize_feature_statuses
from merc.extraction.requests import (
    ContentHashes,
    find_unreadable_paths,
    hash_files,
    list_media_paths,
)
from merc.extraction.user_table import read_user_table
from merc.features.extractor import Extractor, TextExtractor
from merc.features.table import Table
from merc.features.text.transformer import Transformer
from merc.hardware import MachineSettings
from merc.io.digests import FileMetadataCache, compute_digest
from merc.settings import Modality
from merc.training.finetuning import compute_finetuning_identity, ensure_finetuned_encoder
from merc.training.finetuning_config import FinetuningConfig
from merc.training.settings import FinetuneSettings

# Computes the pending requests of the jobs, and adds the results to the cache.
JobRunner = Callable[[Sequence[Job], MachineSettings], None]


@dataclass(frozen=True)
class Extraction:
    """The extraction of one corpus.

    Attributes:
        data: The corpus reader, with the `data` settings.
        extractors: The extractor of each of `data.modalities`.
        finetune: The settings for fine-tuning the text encoder.
        machine: The device, worker and cache settings.
        user_keys: The keys that the user set in each modality's section.
    """

    data: CorpusReader
    extractors: Mapping[Modality, Extractor]
    finetune: FinetuneSettings
    machine: MachineSettings
    user_keys: Mapping[Modality, Collection[str]]
    _content_hashes: dict[str, str | Status] = field(default_factory=dict)

    @cached_property
    def corpus(self) -> Corpus:
        return read_corpus(self.data, self.machine.cache)

    def _hash_files(self, paths: list[str]) -> ContentHashes:
        """Return the content hashes of `paths` and of all files that were hashed before."""
        new_paths = [path for path in paths if path not in self._content_hashes]
        with FileMetadataCache(
            self.machine.cache, str(resolve_corpus_root(self.data))
        ) as hash_cache:
            self._content_hashes.update(hash_files(new_paths, hash_cache))
        return self._content_hashes

    def _hash_media(self, *modalities: Modality) -> ContentHashes:
        paths = (
            []
            if uses_extract_directory(self.data)
            else list_media_paths(self.corpus.utterances, modalities)
        )
        return self._hash_files(paths)

    def validate_no_encoder_leakage(self) -> None:
        """Reject new folds over reused text vectors whose encoder was trained on their labels."""
        root = self.data.root
        reuses_text = "text" in self.extractors and self._find_reused_table("text")
        if not self.data.folds or not reuses_text or self.data.max_repeated_share == 1:
            return
        is_finetuned = read_text_extractor_metadata(root)[0].keys() & {"encoder", "imported"}
        if is_finetuned and self.corpus.folds != read_stored_folds(root):
            raise UserError(
                f"The text vectors in {root} come from a network that learned its training labels, "
                "which these folds would test. Set text.finetune=true to fine-tune an encoder for "
                "each fold. To accept inflated scores, set data.max_repeated_share=1."
            )

    def audit(self) -> None:
        """Reject a corpus that would give invalid scores, and record the splits of a valid one."""
        content_hashes = self._hash_media(*self.data.computed_modalities)
        validate_media_paths(
            self.corpus.utterances, self.data, find_unreadable_paths(content_hashes)
        )
        audit_corpus(self.corpus, self.data, content_hashes, self.machine.cache)
        self.validate_no_encoder_leakage()
        record_splits(self.data, self.corpus)

    def _find_reused_table(self, modality: Modality) -> Path | None:
        """Return the feature table to copy if `data.root` is an extract directory, or else None.

        A vector table, a text plug-in or a fine-tuned encoder in the settings replaces it.
        """
        extractor = self.extractors[modality]
        if not uses_extract_directory(self.data) or isinstance(extractor, Table):
            return None
        if modality == "text" and extractor.get_plug_in_name():
            return None
        if isinstance(extractor, Transformer) and (extractor.finetune or extractor.encoder):
            return None
        path = get_features_path(self.data.root.absolute(), modality)
        validate_extractor_settings(
            extractor,
            self.user_keys[modality],
            read_feature_metadata(path.parent, modality),
            path,
            "Set data.root to the corpus itself, or unset that key to keep these vectors.",
        )
        return path

    @cached_property
    def _encoder_sources(self) -> Sequence[FinetuningConfig | Path]:
        """Each fine-tuned text encoder's directory or training plan: none, one, or one per fold."""
        extractor = self.extractors.get("text")
        if not isinstance(extractor, Transformer):
            return []
        if self._find_reused_table("text"):
            directories = [
                get_encoder_directory(self.data.root, str(description.get("encoder")))
                for description in read_text_extractor_metadata(self.data.root)
            ]
            return [directory for directory in directories if directory.is_dir()]
        if extractor.finetune:
            return FinetuningConfig.create_for_folds(self.corpus, extractor, self.finetune)
        return [extractor.encoder] if extractor.encoder else []

    def compute_encoder_identity(self) -> list:
        """Return everything that the fine-tuned encoders depend on, for a stage's stamp."""
        machine = self.machine
        identities: list = []
        for source in self._encoder_sources:
            if isinstance(source, FinetuningConfig):
                identities.append(
                    [compute_finetuning_identity(source), machine.device, machine.precision]
                )
            else:
                identities.append(compute_encoder_digest(source.absolute(), machine.cache))
        return identities

    def install_encoders(self, output_directory: Path) -> list[Path]:
        """Copy the encoders into `output_directory`, fine-tuning them first where necessary.

        Returns:
            The directory of each copy.
        """
        copies = []
        for source in self._encoder_sources:
            directory = (
                ensure_finetuned_encoder(source, self.machine)
                if isinstance(source, FinetuningConfig)
                else source
            )
            copies.append(
                install_encoder(directory.absolute(), output_directory, self.machine.cache)
            )
        return copies

    def create_job(
        self, modality: Modality, encoder: Path | None = None, fold: int | None = None
    ) -> Job:
        """Create the job of `modality`, optionally with a fine-tuned `encoder` and a `fold`."""
        extractor = self.extractors[modality]
        if encoder:
            extractor = extractor.copy_with(finetune=False, encoder=encoder)
        corpus = self.corpus.corpora_by_fold[fold] if fold else self.corpus
        return Job(extractor, corpus.utterances, self._hash_media(modality), self.machine)

    def _create_jobs(self, modality: Modality, encoders: Sequence[Path] = ()) -> list[Job]:
        """Return one job for each fold if the vectors depend on the splits, or else one in all."""
        folds = list(self.corpus.corpora_by_fold)
        if modality != "text":
            return [self.create_job(modality)]
        if len(encoders) > 1:
            pairs = zip(encoders, folds, strict=True)
            return [self.create_job(modality, encoder, fold) for encoder, fold in pairs]
        encoder = encoders[0] if encoders else None
        first_job = self.create_job(modality, encoder, folds[0])
        extractor = first_job.extractor
        if not (isinstance(extractor, TextExtractor) and extractor.uses_context):
            return [first_job]
        jobs = [first_job, *(self.create_job(modality, encoder, fold) for fold in folds[1:])]
        return [first_job] if all(job.rows == first_job.rows for job in jobs) else jobs

    def compute_table_identity(self, modality: Modality) -> Any:
        """Return everything that the table of `modality` depends on, except the encoders."""
        utterances = self.corpus.utterances
        rows_hash = compute_digest([utterance.id for utterance in utterances])
        if modality not in self.extractors:
            return rows_hash
        reused_path = self._find_reused_table(modality)
        if reused_path:
            return [rows_hash, self._hash_files([str(reused_path)])[str(reused_path)]]
        extractor = self.extractors[modality]
        if isinstance(extractor, Table):
            # The labels and dialogues decide whether a column leaks the label.
            row_keys = [
                (row.split, row.media, row.audio, row.label, row.dialogue)
                for row in strip_common_directories(utterances)
            ]
            code_identity = extractor.get_code_identity(read_user_table.__module__)
            return [rows_hash, compute_digest(row_keys), extractor.description, code_identity]
        if isinstance(extractor, Transformer) and extractor.finetune:
            # These decide each utterance's context.
            turns = [(row.id, row.dialogue, row.speaker, row.split) for row in utterances]
            rows_hash = compute_digest([turns, self.corpus.folds])
        job_identities = [job.compute_identity() for job in self._create_jobs(modality)]
        return [rows_hash, job_identities, self.machine.device, self.machine.precision]

    def load_precomputed_table(self, modality: Modality) -> tuple[pa.Table, FeatureTableMetadata]:
        """Return the table and metadata of a modality that needs no job.

        Such a modality is disabled, read from the user's vector table, or reused from `data.root`.
        """
        utterances = self.corpus.utterances
        if modality not in self.extractors:
            return create_unextracted_table(modality, len(utterances))
        extractor = self.extractors[modality]
        if isinstance(extractor, Table):
            return read_user_table(extractor, utterances, self.data.max_unreadable_share)
        table, metadata = read_features(self.data.root, modality)
        is_kept = pc.is_in(table["id"], pa.array([utterance.id for utterance in utterances]))
        return table.filter(is_kept).drop_columns("id"), metadata

    def write_tables(
        self,
        modalities: Sequence[Modality],
        output_directory: Path,
        encoders: list[Path],
        compute: JobRunner,
    ) -> None:
        """Write the feature table of each of `modalities`.

        Args:
            modalities: The modalities to write.
            output_directory: The directory of the tables.
            encoders: The directories of the fine-tuned text encoders.
            compute: Runs the jobs.
        """
        jobs = {
            modality: self._create_jobs(modality, encoders)
            for modality in modalities
            if modality in self.data.computed_modalities and not self._find_reused_table(modality)
        }
        # Loaded first, so that an invalid table fails before the slow computation.
        loaded_tables = {
            modality: self.load_precomputed_table(modality)
            for modality in modalities
            if modality not in jobs
        }
        compute([job for fold_jobs in jobs.values() for job in fold_jobs], self.machine)
        ids = [utterance.id for utterance in self.corpus.utterances]
        max_failed_fraction = self.data.max_unreadable_share
        for modality in modalities:
            if modality in jobs:
                fold_tables = [
                    job.build_validated_table(max_failed_fraction) for job in jobs[modality]
                ]
                table, metadata = merge_fold_tables(fold_tables)
            else:
                table, metadata = loaded_tables[modality]
            write_features(output_directory, modality, ids, table, metadata)
            log.info(summarize_feature_statuses(output_directory, modality))

    def write(self, output_directory: Path, compute: JobRunner) -> None:
        """Validate the corpus, run its jobs with `compute`, and write the extract directory."""
        log.info(self.corpus.format_summary())
        output = ExtractDirectoryWriter(output_directory, self.corpus, self.data.modalities)
        output.validate_unchanged_media(self.machine.cache)
        self.audit()
        for modality in self.extractors:
            self.compute_table_identity(
                modality
            )  # reports a missing model before fine-tuning starts
        with output.write_atomically() as temp_directory:
            modalities = output.modalities_to_write
            encoders = self.install_encoders(output_directory)
            self.write_tables(modalities, temp_directory, encoders, compute)
        log.info(f"Features: {output_directory}")
