"""Matches the row names of a vector table to utterances, by id or by clip path."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from merc.corpora.clip_directories import Directory, DirectoryMatcher
from merc.corpora.corpus import Utterance
from merc.corpora.name_normalization import casefold_name, strip_zero_fraction

MAX_SUFFIX_LENGTH = 4


class NameMatch(NamedTuple):
    """The utterances that a name refers to."""

    rank: int  # 0 for an exact id, 1 for a clip, 2 for a normalized id, 3 for no match
    utterance_indices: list[int]


def _normalize_name(name: str) -> str:
    return strip_zero_fraction(" ".join(casefold_name(name).split()))


def _split_path(path: str) -> list[str]:
    return _normalize_name(path).replace("\\", "/").split("/")


def _list_path_variants(path: str) -> list[str]:
    """Return `path` without its extension, then with one leading directory less at a time."""
    *directories, filename = _split_path(path)
    stem, _, suffix = filename.rpartition(".")
    if stem and suffix[:1].isalpha() and len(suffix) <= MAX_SUFFIX_LENGTH:
        filename = stem
    return ["/".join([*directories[start:], filename]) for start in range(len(directories) + 1)]


def _parse_directory(path: str) -> Directory:
    return tuple(_split_path(path)[:-1])


def _list_clip_paths(utterance: Utterance) -> list[str]:
    return [path for path in (utterance.media, utterance.audio) if path]


class UtteranceIndex:
    """Looks up the utterances that a row name of a vector table refers to.

    Args:
        utterances: All utterances of the corpus.
        indices: The indices of the utterances that a name may match.
        table_names: The row names in all files of the table.
    """

    def __init__(
        self,
        utterances: Sequence[Utterance],
        indices: Sequence[int],
        table_names: Iterable[str] = (),
    ) -> None:
        self.clip_directories = [
            [_parse_directory(path) for path in _list_clip_paths(utterance)]
            for utterance in utterances
        ]
        self.matcher = DirectoryMatcher(
            map(_parse_directory, table_names), chain.from_iterable(self.clip_directories)
        )
        self.index_by_id = {utterances[index].id: index for index in indices}
        self.indices_by_clip: dict[str, set[int]] = defaultdict(set)
        self.indices_by_normalized_id: dict[str, set[int]] = defaultdict(set)
        for index in indices:
            utterance = utterances[index]
            for path in _list_clip_paths(utterance):
                for variant in _list_path_variants(path):
                    self.indices_by_clip[variant].add(index)
            for name in (utterance.id, utterance.id.removeprefix(f"{utterance.split}_")):
                self.indices_by_normalized_id[_normalize_name(name)].add(index)

    def _is_compatible(self, directory: Directory, index: int) -> bool:
        clip_directories = self.clip_directories[index]
        matches = (self.matcher.is_compatible(directory, clip) for clip in clip_directories)
        return not clip_directories or any(matches)

    def match_name(self, name: str) -> NameMatch:
        """Return the utterances that match `name` at the best rank."""
        if name in self.index_by_id:
            return NameMatch(0, [self.index_by_id[name]])
        directory = _parse_directory(name)
        variants = [_normalize_name(name), *_list_path_variants(name)]
        lookups = [self.indices_by_clip, self.indices_by_normalized_id]
        for rank, lookup in enumerate(lookups, start=1):
            for variant in variants:
                candidates = lookup.get(variant, ())
                indices = [index for index in candidates if self._is_compatible(directory, index)]
                if indices:
                    return NameMatch(rank, sorted(indices))
        return NameMatch(3, [])
