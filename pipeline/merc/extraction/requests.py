"""Builds the extractor requests of utterances, with the content hashes of their media."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from merc.artifacts.features import Status
from merc.corpora.corpus import Utterance, list_input_files
from merc.errors import is_resource_exhaustion
from merc.features.extractor import Extractor, Request, TextExtractor
from merc.features.text.windows import build_text_requests
from merc.io.digests import FileMetadataCache
from merc.media.g711 import G711_FORMATS, compute_content_id
from merc.settings import Modality

ContentHashes = Mapping[str, str | Status]  # by path; a Status says why a file has no hash

HASHING_THREAD_COUNT = 4
# Formats without a video stream. A corpus of these needs no face detector and no face workers.
AUDIO_ONLY_SUFFIXES = (
    *(".wav", ".mp3", ".aac", ".flac", ".opus", ".aif", ".aiff", ".amr", ".caf", ".oga", ".sph"),
    *G711_FORMATS,
)


def _hash_file(path: str, hash_cache: FileMetadataCache) -> str | Status:
    try:
        return compute_content_id(Path(path), hash_cache.get(path))
    except (FileNotFoundError, NotADirectoryError):
        return Status.FILE_MISSING
    except OSError as error:
        if is_resource_exhaustion(error):
            raise
        return Status.UNREADABLE


def hash_files(paths: list[str], hash_cache: FileMetadataCache) -> ContentHashes:
    """Return the content hash of each of `paths`, or a Status if the file cannot be read."""

    def hash_group(group: list[str]) -> ContentHashes:
        return {path: _hash_file(path, hash_cache) for path in group}

    groups = [paths[start::HASHING_THREAD_COUNT] for start in range(HASHING_THREAD_COUNT)]
    content_hashes: dict[str, str | Status] = {}
    with ThreadPoolExecutor(HASHING_THREAD_COUNT) as pool:
        for group_hashes in pool.map(hash_group, groups):
            content_hashes.update(group_hashes)
    return content_hashes


def list_media_paths(
    utterances: Sequence[Utterance], modalities: Collection[Modality]
) -> list[str]:
    """Return the sorted paths of all files that the extractors of `modalities` read."""
    paths: set[str] = set()
    for modality in modalities:
        paths.update(*list_input_files(utterances, modality).values())
    return sorted(paths)


def find_unreadable_paths(content_hashes: ContentHashes) -> set[str]:
    """Return the paths of the files that are missing or unreadable."""
    return {path for path, content in content_hashes.items() if isinstance(content, Status)}


def build_media_request(
    utterance: Utterance, modality: Modality, content_hashes: ContentHashes
) -> Request | Status:
    """Return the audio or face request of `utterance`, or a Status that says why it has none."""
    path = utterance.get_path(modality)
    if path is None:
        return Status.NO_MEDIA
    content = content_hashes[path]
    if isinstance(content, Status):
        return content
    if modality == "face" and path.lower().endswith(AUDIO_ONLY_SUFFIXES):
        return Status.NO_VIDEO
    start, end = utterance.get_span(modality)
    request = Request(
        content=content,
        start=start,
        end=end,
        region=utterance.face_region if modality == "face" else None,
        path=path,
        channel=utterance.audio_channel,
    )
    # Active speaker detection uses the utterance's separate audio file, if it has one.
    audio_content = content_hashes.get(utterance.audio or "", Status.NO_MEDIA)
    if modality == "audio" or request.region or isinstance(audio_content, Status):
        return request
    audio_start, _ = utterance.get_span("audio")
    return replace(
        request,
        audio_content=audio_content,
        audio_offset=audio_start - start,
        audio_path=str(utterance.audio),
    )


def build_requests(
    extractor: Extractor, utterances: Sequence[Utterance], content_hashes: ContentHashes
) -> list[Request | Status]:
    """Return the request of each utterance, or a Status that says why it has none."""
    if isinstance(extractor, TextExtractor):
        requests_by_id = build_text_requests(
            utterances, extractor.uses_context, extractor.uses_prompt
        )
        return [requests_by_id.get(utterance.id, Status.NO_TEXT) for utterance in utterances]
    return [
        build_media_request(utterance, extractor.modality, content_hashes)
        for utterance in utterances
    ]
