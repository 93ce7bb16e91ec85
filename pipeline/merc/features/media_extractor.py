"""Base class of the audio and face extractors. A bad file fails only its own utterances."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from merc.artifacts.features import Feature
from merc.features.extractor import (
    TRUNCATION_NOTE,
    Extractor,
    Request,
    Shard,
    group_requests_by_file,
)
from merc.media.container import MediaError


def format_decoding_note(
    request: Request, is_complete: bool, is_damaged: bool, ends_early: bool
) -> str | None:
    """Return the `note` of a feature, or None if its span was decoded in full.

    Args:
        request: The request that was decoded.
        is_complete: Whether decoding reached `request.capped_end`.
        is_damaged: Whether packets within the span were skipped.
        ends_early: Whether the file is truncated before the end of the span.
    """
    notes = []
    if is_complete and request.end != request.capped_end:
        notes.append(TRUNCATION_NOTE)
    if is_damaged:
        notes.append("damaged packets skipped")
    if ends_early:
        notes.append("partial: ends early")
    return "; ".join(notes) or None


class MediaExtractor(Extractor):
    """An extractor that decodes media files, one file at a time."""

    libraries: ClassVar[tuple[str, ...]] = ("av",)

    @abstractmethod
    def gather_file(self, requests: Shard) -> Iterator[tuple[Request, Any]]:
        """Decode the file that all `requests` share, and yield each with its result when ready."""

    def gather(self, shard: Shard) -> dict[Request, Any]:
        results: dict[Request, Any] = {}
        for requests in group_requests_by_file(shard):
            try:
                for request, result in self.gather_file(requests):
                    results[request] = result
            except MediaError as error:
                for request in requests:
                    results.setdefault(request, Feature(error.status, error.detail))
        return results
