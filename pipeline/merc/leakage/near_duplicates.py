"""Distinguishes copies of a dialogue, which leak across splits, from readings of a script.

Both repeat their text. In a copy, such as one per annotator, the text also predicts the labels.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence, Set

MIN_COPY_OVERLAP = 0.75  # fraction of the larger dialogue's fingerprints that a copy exceeds
MAX_SCRIPT_KAPPA = 0.2  # label agreement beyond chance that the readings of a script may have


def group_near_duplicates(fingerprints: Sequence[Set[int]]) -> list[list[int]]:
    """Return groups of dialogue indices, in which each dialogue nearly equals the first.

    Args:
        fingerprints: For each dialogue, the hashes of its content.
    """
    frequencies = Counter(value for dialogue in fingerprints for value in dialogue)
    groups: dict[int, list[int]] = {}
    leaders_by_fingerprint: dict[int, list[int]] = defaultdict(list)
    for index, values in enumerate(fingerprints):
        # A near duplicate must share one of the rarest fingerprints, so a set phrase that is in
        # every dialogue does not make the search quadratic.
        rare_count = math.ceil((1 - MIN_COPY_OVERLAP) * len(values))
        rarest = sorted(values, key=lambda value: (frequencies[value], value))[:rare_count]
        candidates = {leader for value in rarest for leader in leaders_by_fingerprint[value]}
        for leader in sorted(candidates):
            larger_size = max(len(values), len(fingerprints[leader]))
            if len(values & fingerprints[leader]) > MIN_COPY_OVERLAP * larger_size:
                groups[leader].append(index)
                break
        else:
            groups[index] = [index]
            for value in values:
                leaders_by_fingerprint[value].append(index)
    return list(groups.values())


def compute_label_agreement(rows: Iterable[tuple[Hashable, str]]) -> float:
    """Return the probability that two (content, label) rows with one content have one label.

    It is 0 if no content occurs twice.
    """
    label_counts = Counter(rows)
    content_counts = Counter(content for content, _ in label_counts.elements())
    pair_count = sum(math.comb(count, 2) for count in content_counts.values())
    agreeing_count = sum(math.comb(count, 2) for count in label_counts.values())
    return agreeing_count / max(pair_count, 1)


def is_label_predictable(rows: Iterable[tuple[Hashable, str]], chance_agreement: float) -> bool:
    """Return whether Fleiss' kappa of the (content, label) rows exceeds `MAX_SCRIPT_KAPPA`."""
    excess_agreement = compute_label_agreement(rows) - chance_agreement
    return excess_agreement > MAX_SCRIPT_KAPPA * (1 - chance_agreement)
