"""The extraction of one modality: its pending requests, the worker, and the resulting table."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from merc.artifacts.cache import FeatureCache, build_keyed_table
from merc.artifacts.features import (
    FAILURE_STATUSES,
    Feature,
    Status,
    add_extractor_to_errors,
    build_feature_table,
    compute_media_digest,
    get_features_path,
)
from merc.artifacts.table_metadata import FeatureTableMetadata
from merc.corpora.corpus import Utterance, list_input_files
from merc.errors import UserError, is_progress_disabled
from merc.extraction.requests import ContentHashes, build_requests, find_unreadable_paths
from merc.features.extractor import Extractor, Request, Shard
from merc.hardware import MachineSettings, Runtime, resolve_runtime
from merc.io.digests import compute_digest, compute_file_digest, get_file_signature
from merc.io.tables import FORMAT_VERSION, read_table
from merc.media.g711 import compute_content_id
from merc.precision import use_ieee_float32
from merc.settings import Modality

if TYPE_CHECKING:
    from tqdm import tqdm

# Cache keys hash only this source, so changes to settings or file writing keep the cache valid.
FINGERPRINTED_MODULES = ("merc.features", "merc.media", "merc.corpora.regions")

# Statuses that indicate a user error if many rows have them.
REMEDIES = {
    Status.PAST_END: "Give times in seconds, not milliseconds, from the start of each row's file.",
    Status.NOT_FINITE: "The network's weights are damaged: download or train them again.",
}

Failures = dict[Request, Feature]


@lru_cache(maxsize=8)
def _hash_current_content(path: str, file_signature: object) -> str:
    """Hash a file once per `file_signature`, since a long recording spans many shards."""
    return compute_content_id(Path(path), compute_file_digest(Path(path)))


def _validate_files_unchanged(shard: Shard) -> None:
    """Reject a file that was replaced, whose features would be cached under its old hash."""
    expected_hashes = {request.path: request.content for request in shard}
    for path, expected_hash in expected_hashes.items():
        if not expected_hash or not Path(path).exists():
            continue
        if _hash_current_content(path, get_file_signature(path)) != expected_hash:
            raise UserError(f"{path} changed after it was listed. Run the whole command again.")


@dataclass(frozen=True)
class Worker:
    """Turns shards into cached features. It is pickled to worker processes."""

    extractor: Extractor
    runtime: Runtime
    cache: FeatureCache

    @property
    def extractor_name(self) -> str:
        return self.extractor.get_plug_in_name() or type(self.extractor).__name__

    def gather(self, shard: Shard) -> dict[Request, Any]:
        """Decode `shard`, and return a finished Feature or a network input per request."""
        with add_extractor_to_errors(self.extractor.modality, self.extractor_name):
            gathered = self.extractor.gather(shard)
        _validate_files_unchanged(shard)
        return gathered

    def embed_and_cache(self, gathered: Mapping[Request, Any]) -> Failures:
        """Embed and cache the results of `gather`. Return the failures, which are not cached."""
        features = {
            request: result for request, result in gathered.items() if isinstance(result, Feature)
        }
        pending_requests = [request for request in gathered if request not in features]
        if pending_requests:
            inputs = [gathered[request] for request in pending_requests]
            modality = self.extractor.modality
            with add_extractor_to_errors(modality, self.extractor_name), use_ieee_float32():
                embedded_features = self.extractor.embed(inputs, self.runtime)
            features.update(zip(pending_requests, embedded_features, strict=True))
        failures = {}
        cacheable_features = {}
        for request, feature in features.items():
            if feature.status in FAILURE_STATUSES:
                failures[request] = feature
            else:
                cacheable_features[request.key] = feature
        self.cache.add(cacheable_features)
        return failures

    def extract(self, shard: Shard) -> Failures:
        """Decode, embed and cache `shard`, and return its failures."""
        return self.embed_and_cache(self.gather(shard))


def create_extraction_progress_bar(vector_count: int) -> "tqdm":
    """Create the progress bar for extracting `vector_count` vectors."""
    from tqdm import tqdm  # a machine that only trains imports this module, and may lack tqdm

    return tqdm(
        desc="Extracting",
        total=vector_count,
        mininterval=1,
        disable=is_progress_disabled(),
        unit=" vectors",
    )


def _list_readable_hashes(paths: set[str], content_hashes: ContentHashes) -> list[str]:
    """Return the content hashes of those of `paths` that could be read."""
    return [content_hashes[path] for path in paths if not isinstance(content_hashes[path], Status)]


def create_unreadable_files_error(
    unreadable_count: int, total_count: int, subject: str, example: str
) -> UserError:
    """Return the error for exceeding `data.max_unreadable_share`. `subject` names the files."""
    return UserError(
        f"{unreadable_count:,} of {total_count:,} {subject} are missing or unreadable, such as "
        f"{example}. Check the paths, remove the modality from data.modalities, or raise "
        "data.max_unreadable_share."
    )


class Job:
    """The extraction of one modality for a sequence of utterances.

    Attributes:
        rows: The request of each utterance, or a Status that says why it has none.
        requests: The distinct requests in `rows`, by cache key.
        scenes: The groups of rows whose requests have yet to be refined together.
        failures: The results of this run that are not cached. The caller collects them.
    """

    def __init__(
        self,
        extractor: Extractor,
        utterances: Sequence[Utterance],
        content_hashes: ContentHashes,
        machine: MachineSettings,
    ) -> None:
        self.extractor = extractor
        self.modality = extractor.modality
        self.machine = machine
        self.rows = build_requests(extractor, utterances, content_hashes)
        self.scenes = extractor.find_scenes(utterances)
        media_paths = {utterance.get_path(self.modality) for utterance in utterances}
        self.missing_file_count = len(media_paths & find_unreadable_paths(content_hashes))
        self.media_digests = {
            header_key: compute_media_digest(_list_readable_hashes(paths, content_hashes))
            for header_key, paths in list_input_files(utterances, self.modality).items()
        }
        self.failures: Failures = {}

    @property
    def rows(self) -> list[Request | Status]:
        return self._rows

    @rows.setter
    def rows(self, rows: list[Request | Status]) -> None:
        self._rows = rows
        self.requests = {row.key: row for row in rows if isinstance(row, Request)}

    @property
    def _row_keys(self) -> list[str]:
        return [row.key if isinstance(row, Request) else row for row in self.rows]

    def compute_identity(self) -> list:
        """Return everything that the table depends on, except the hardware, without torch."""
        description = self.extractor.description if self.requests else None
        return [
            compute_digest([self._row_keys, self.scenes]),
            description,
            self.extractor.get_code_identity(__name__),
        ]

    @cached_property
    def worker(self) -> Worker:
        extractor = self.extractor
        runtime = resolve_runtime(self.machine)
        runtime = replace(runtime, bfloat16=runtime.bfloat16 and extractor.supports_bfloat16)
        code = extractor.get_code_identity(module_prefixes=FINGERPRINTED_MODULES)
        fingerprint = compute_digest(
            [FORMAT_VERSION, extractor.description, runtime.bfloat16, code]
        )
        cache = FeatureCache(self.machine.cache, fingerprint, self.modality)
        return Worker(extractor, runtime, cache)

    def list_pending_requests(self) -> list[Request]:
        """Return the requests that are not cached and have not failed."""
        if not self.requests:
            return []
        finished_keys = self.worker.cache.list_keys() | {request.key for request in self.failures}
        return [request for key, request in self.requests.items() if key not in finished_keys]

    def create_shards(self) -> list[Shard]:
        """Split the pending requests into shards."""
        pending_requests = self.list_pending_requests()
        return self.extractor.create_shards(pending_requests) if pending_requests else []

    def refine_requests(self) -> None:
        """Let the extractor replace requests, given their scenes. No request may be pending."""
        if self.scenes and self.requests:
            table, _ = self.build_table()
            self.rows = self.extractor.refine_requests(self.rows, self.scenes, table)
        self.scenes = []

    def _create_metadata(self) -> FeatureTableMetadata:
        if not self.requests:
            return FeatureTableMetadata()
        return FeatureTableMetadata(
            extractor=self.extractor.stored_description,
            fingerprint=self.worker.cache.fingerprint,
            precision="bfloat16" if self.worker.runtime.bfloat16 else "float32",
            media_digests=self.media_digests,
        )

    def build_table(self) -> tuple[pa.Table, FeatureTableMetadata]:
        """Return the table (one row per utterance) and its metadata. Nothing may be pending."""
        uncached_features = {str(row): Feature(row) for row in self.rows if isinstance(row, Status)}
        uncached_features |= {request.key: feature for request, feature in self.failures.items()}
        cached_tables = self.worker.cache.find(self.requests.keys()) if self.requests else []
        table = pa.concat_tables(
            [*cached_tables, build_keyed_table(uncached_features, self.modality)]
        )
        metadata = self._create_metadata()
        index_by_key: dict[str, int] = {}
        for index, key in enumerate(table["key"].to_pylist()):
            index_by_key.setdefault(key, index)
        if not self.requests.keys() <= index_by_key.keys():
            raise UserError(
                f"Part of {self.worker.cache.directory} was deleted or damaged during the run. Run "
                "again to recompute it."
            )
        widths = pc.unique(pc.list_value_length(table["vector"]).drop_null())
        if len(widths) > 1:
            raise UserError(
                f"The {self.modality} extractor gave vectors of widths {widths[0]} and "
                f"{widths[1]}. All must have one width."
            )
        indices = pa.array([index_by_key[key] for key in self._row_keys], pa.int64())
        return table.drop_columns("key").take(indices), metadata

    def build_validated_table(
        self, max_failed_fraction: float
    ) -> tuple[pa.Table, FeatureTableMetadata]:
        """Return the table and its metadata, unless too many files or rows have failed.

        Raises:
            UserError: If more than `max_failed_fraction` of the files are unreadable, or that
                fraction of the requests has one of the statuses in REMEDIES.
        """
        self._validate_files(max_failed_fraction)
        table, metadata = self.build_table()
        self._validate_statuses(Counter(table["status"].to_pylist()), max_failed_fraction)
        return table, metadata

    def _validate_files(self, max_failed_fraction: float) -> None:
        """Reject many files whose requests all failed, which indicates a wrong path."""
        requests = [row for row in self.rows if isinstance(row, Request) and row.path]
        paths = {request.path for request in requests}
        readable_paths = {request.path for request in requests if request not in self.failures}
        failed_paths = paths - readable_paths
        failed_count = len(failed_paths) + self.missing_file_count
        total_count = len(paths) + self.missing_file_count
        if failed_paths and failed_count > max_failed_fraction * total_count:
            failed_request = next(request for request in requests if request.path in failed_paths)
            failure = self.failures[failed_request]
            example = f"{failed_request.path} ({failure.note or failure.status})"
            raise create_unreadable_files_error(
                failed_count, total_count, f"{self.modality} files", example
            )

    def _validate_statuses(self, status_counts: Counter[str], max_failed_fraction: float) -> None:
        """Reject many invalid rows, since training would silently use only the other modalities."""
        request_count = sum(isinstance(row, Request) for row in self.rows)
        for status, remedy in REMEDIES.items():
            if request_count and status_counts[status] > max_failed_fraction * request_count:
                raise UserError(
                    f"{status_counts[status]:,} of {request_count:,} {self.modality} vectors are "
                    f"{status}. {remedy}"
                )


def _list_tasks(jobs: Sequence[Job]) -> list[tuple[Job, Shard]]:
    return [(job, shard) for job in jobs for shard in job.create_shards()]


def iter_task_rounds(jobs: Sequence[Job]) -> Iterator[list[tuple[Job, Shard]]]:
    """Yield the pending (job, shard) tasks: first the initial requests, then the refined ones.

    The caller must complete each list of tasks before it requests the next.
    """
    tasks = _list_tasks(jobs)
    if tasks:
        yield tasks
    for job in jobs:
        job.refine_requests()
    tasks = _list_tasks(jobs)
    if tasks:
        yield tasks


def create_unextracted_table(
    modality: Modality, row_count: int
) -> tuple[pa.Table, FeatureTableMetadata]:
    """Return a table whose rows all have the status NOT_EXTRACTED, and its metadata."""
    table = build_feature_table([Feature(Status.NOT_EXTRACTED)] * row_count, modality)
    return table, FeatureTableMetadata()


def summarize_feature_statuses(features_directory: Path, modality: Modality) -> str:
    """Summarize a stored table: the count and an example id for each status and note."""
    table, _ = read_table(get_features_path(features_directory, modality), ["id", "status", "note"])
    rows = table.to_pylist()
    counts = Counter((row["status"], row["note"]) for row in rows)
    first_ids = {(row["status"], row["note"]): row["id"] for row in reversed(rows)}
    vector_count = sum(row["status"] == Status.OK for row in rows)
    lines = [f"{modality}: {vector_count:,} of {len(rows):,} utterances have a vector"]
    for (status, note), count in counts.most_common():
        if (status, note) != (Status.OK, None):
            reason = f"{status} ({note})" if note else status
            lines.append(f"  {count:>7,}  {reason}, such as {first_ids[status, note]}")
    return "\n".join(lines)
