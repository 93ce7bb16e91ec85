"""Base classes of the feature extractors. Importing an extractor must not import torch."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar, Self, get_args

import pyarrow as pa
from numpy.typing import ArrayLike
from pydantic import Field

from merc.artifacts.bundle import Bundle
from merc.artifacts.descriptions import REVISION_KEY, Description
from merc.artifacts.features import Feature, Status
from merc.components import Component
from merc.corpora.corpus import Utterance
from merc.errors import UserError
from merc.hardware import Runtime
from merc.io.digests import FileMetadataCache, compute_digest
from merc.io.hub import HubReference
from merc.settings import Modality, Seconds

SHARD_CHARACTERS = 20_000
TEXT_OVERHEAD_CHARACTERS = 10  # fixed cost of one text, in addition to its length
MAX_UTTERANCE_SECONDS: Seconds = 600
TRUNCATION_NOTE = f"only the first {MAX_UTTERANCE_SECONDS:g} s"
TYPICAL_CLIP_SECONDS: Seconds = 3


@dataclass(frozen=True)
class Request:
    """The inputs that determine one utterance's vector, and the paths to read them from.

    The cache key hashes the compared fields in order, so reordering them invalidates the cache.

    Attributes:
        text: The utterance's text.
        content: The content hash of the media file.
        start: The start time in the media file.
        end: The end time, or None for the end of the file.
        region: The manifest's `face_region`.
        path: The path of the media file.
        context: Replaces `text`. A JSON list of the lines that are encoded together, or of
            [line, prompt] pairs.
        context_index: The index of this utterance in `context`.
        audio_content: The content hash of a face request's separate audio file.
        audio_offset: The time in that audio file minus the time in the video.
        audio_path: The path of that audio file.
        channel: The name of the audio channel.
        face: The face that was assigned to the speaker over the whole recording, as
            (x, y, width, height, probability).
    """

    text: str | None = None
    content: str | None = None
    start: Seconds = 0.0
    end: Seconds | None = None
    region: str | None = None
    path: str = field(default="", compare=False)
    context: str | None = None
    context_index: int = 0
    audio_content: str | None = None
    audio_offset: Seconds = 0.0
    audio_path: str = field(default="", compare=False)
    channel: str | None = None
    face: tuple[float, ...] | None = None

    @cached_property
    def key(self) -> str:
        """The cache key, which does not depend on the paths."""
        compared_names = [attribute.name for attribute in fields(self) if attribute.compare]
        return compute_digest([getattr(self, name) for name in compared_names])

    @property
    def capped_end(self) -> Seconds:
        """The end time, at most MAX_UTTERANCE_SECONDS after the start."""
        max_end = self.start + MAX_UTTERANCE_SECONDS
        return max_end if self.end is None else min(self.end, max_end)

    @property
    def estimated_seconds(self) -> Seconds:
        """The duration, estimated without opening the file."""
        return TYPICAL_CLIP_SECONDS if self.end is None else self.capped_end - self.start


Shard = Sequence[Request]
Scene = list[tuple[int, int]]  # (row index, speaker index) for one dialogue in one file


def group_requests_by_file(requests: Shard) -> Iterator[list[Request]]:
    """Yield the requests of each media file, sorted by start time."""
    sorted_requests = sorted(requests, key=lambda request: (request.path, request.start))
    return (list(group) for _, group in groupby(sorted_requests, lambda request: request.path))


def pack_shards(groups: Sequence[Shard], costs: Sequence[float], target_cost: float) -> list[Shard]:
    """Concatenate consecutive `groups` until the cost of each shard reaches `target_cost`.

    Removing complete shards does not change the others, so a resumed run forms the same batches.
    """
    shards: list[list[Request]] = []
    shard_cost = target_cost
    for group, cost in zip(groups, costs, strict=True):
        if shard_cost >= target_cost:
            shards.append([])
            shard_cost = 0
        shards[-1] += group
        shard_cost += cost
    return list(shards)


def pack_by_duration(requests: Shard, target_seconds: float) -> list[Shard]:
    """Split `requests`, in order, into shards of about `target_seconds` of media."""
    durations = [request.estimated_seconds for request in requests]
    return pack_shards([[request] for request in requests], durations, target_seconds)


class Extractor(Component):
    """Base class of all extractors. Its fields are the settings of its modality's section.

    A shard is processed in two steps: `gather` decodes it on the CPU, and `embed` runs the
    network. Weights are resolved on first use.

    Attributes:
        prefetch_shard_count: The number of shards that may be decoded ahead of `embed`.
        revision_key: The key of the hub revision in `stored_description`.
        cache: The machine's cache directory. It is not a setting.
    """

    modality: ClassVar[Modality]
    # Decoding continues while torch is imported. A typical decoded shard takes about 1 MB.
    prefetch_shard_count: ClassVar[int] = 32
    revision_key: ClassVar[str] = REVISION_KEY
    cache: Path = Field(exclude=True)

    @property
    def supports_bfloat16(self) -> bool:
        """Whether bfloat16 inference is known to match float32 closely enough."""
        return False

    def hash_path(self, setting_name: str, path: Path) -> str:
        """Return the content hash of `path`, the file or directory in `setting_name`."""
        if not path.exists():
            raise UserError(f"{self.modality}.{setting_name}: there is no file {path}.")
        with FileMetadataCache(self.cache, "weights") as hash_cache:
            if not path.is_dir():
                return hash_cache.get(path.absolute())
            files = filter(Path.is_file, sorted(path.absolute().rglob("*")))
            return compute_digest([hash_cache.get(file) for file in files])

    def describe(self) -> dict[str, Any]:
        """Return all settings that can change a vector, with each path replaced by its hash."""
        path_hashes = {
            name: self.hash_path(name, value)
            for name, value in self.model_dump().items()
            if isinstance(value, Path)
        }
        return self.model_dump(mode="json") | path_hashes

    @cached_property
    def description(self) -> dict[str, Any]:
        """The extractor's identity in cache keys."""
        if not self.get_plug_in_name():
            return self.describe()
        return self.describe() | {
            "extractor": self.get_plug_in_name(),
            "source": self.get_code_identity()["plug_in"],
        }

    @property
    def hub_reference(self) -> HubReference | None:
        """The hub model that the extractor loads, if any."""
        return None

    @property
    def stored_description(self) -> dict[str, Any]:
        """`description` with the resolved hub revision, as feature tables and bundles store it."""
        if not self.hub_reference:
            return self.description
        return self.description | {self.revision_key: self.hub_reference.revision}

    def _select_stored_settings(self, description: Description) -> dict[str, Any]:
        """Return the settings in `description`, except for paths, which it stores as hashes."""
        return {
            key: description[key]
            for key, field_info in type(self).model_fields.items()
            if key in description
            and Path not in (field_info.annotation, *get_args(field_info.annotation))
        }

    def rebuild_from_bundle(self, bundle_directory: Path, bundle: Bundle) -> Self:
        """Return a copy of this extractor that reproduces the vectors `bundle` was trained on.

        The copy has the bundle's stored settings and this extractor's paths. The caller must have
        checked that the bundle names this class, and that a plug-in's source is unchanged.

        Raises:
            UserError: If the files that the bundle was trained with are missing or changed.
        """
        description = bundle.extractors[self.modality]
        extractor = self.copy_with(**self._select_stored_settings(description))
        rebuilt_description = extractor.description
        if self.get_plug_in_name():  # the stored hash may have the format of merc 0.4.0
            rebuilt_description = rebuilt_description | {"source": description["source"]}
        if not bundle.uses_extractor(self.modality, rebuilt_description):
            raise UserError(
                f"{bundle_directory} was trained on {description}, and these settings give "
                f"{extractor.description}. Name the same files in the {self.modality} section."
            )
        return extractor

    def export_to_bundle(self, output_directory: Path, description: Description) -> Description:
        """Copy the local files that `rebuild_from_bundle` needs into an exported bundle.

        The default copies nothing.

        Args:
            output_directory: The directory of the exported bundle.
            description: The description in the source bundle, without local paths.

        Returns:
            The description for the exported bundle, with the hashes of the copies.
        """
        return description

    @abstractmethod
    def create_shards(self, requests: Shard) -> list[Shard]:
        """Split `requests` into shards that each take a few seconds to process."""

    def gather(self, shard: Shard) -> dict[Request, Any]:
        """Decode `shard`, and return a finished Feature or an input of `embed` per request."""
        return {request: request for request in shard}

    def embed(self, inputs: Sequence[Any], runtime: Runtime) -> list[Feature]:
        """Run the network on the outputs of `gather`, and return one Feature per input."""
        raise NotImplementedError

    def find_scenes(self, utterances: Sequence[Utterance]) -> list[Scene]:
        """Return the groups of rows whose features depend on each other."""
        return []

    def refine_requests(
        self, rows: list[Request | Status], scenes: list[Scene], features: pa.Table
    ) -> list[Request | Status]:
        """Return the final requests, given the `features` that each of `rows` has in isolation."""
        return rows


class TextExtractor(Extractor):
    """Base class of text extractors. Override `vector`, or `embed` to process batches."""

    modality = "text"

    def vector(self, text: str) -> ArrayLike | None:
        """Return the vector of one utterance's `text`, or None to mark it as missing."""
        raise NotImplementedError(f"{type(self).__name__} needs a method vector(self, text).")

    @property
    def uses_context(self) -> bool:
        """Whether a request includes the neighbouring turns."""
        return False

    @property
    def uses_prompt(self) -> bool:
        """Whether each line is followed by a prompt with a mask token."""
        return False

    def create_shards(self, requests: Shard) -> list[Shard]:
        requests_by_input: dict[str, list[Request]] = defaultdict(list)
        for request in requests:
            requests_by_input[request.context or request.text or ""].append(request)
        texts = sorted(requests_by_input, key=lambda text: (-len(text), text))
        groups = [requests_by_input[text] for text in texts]
        costs = [len(text) + TEXT_OVERHEAD_CHARACTERS for text in texts]
        return pack_shards(groups, costs, SHARD_CHARACTERS)

    def embed(self, inputs: Sequence[Request], runtime: Runtime) -> list[Feature]:
        return [Feature.from_vector(self.vector(request.text or "")) for request in inputs]
