"""Seeded stratified group splits that extend an earlier draw, and that can train a model."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, combinations

import numpy as np

from merc.corpora.stratification import stratify_groups
from merc.io.digests import compute_digest
from merc.settings import Split

MAX_EXTRA_DEV_GROUPS = 3
MAX_REQUIRED_GROUPS = 3  # two for dev's two labels, and one for test

Group = str | None
LabelCounts = Mapping[Group, np.ndarray]  # for each group, (label_count,) numbers of rows
Assignment = dict[Group, Split]


def _rank_groups(label_counts: LabelCounts, seed: Sequence[int]) -> list[Group]:
    """Sort groups by a hash of their name, so that the order of the rows has no effect."""
    return sorted(label_counts, key=lambda name: compute_digest([*seed, name]))


def _partition_groups(
    label_counts: LabelCounts, sizes: Sequence[int], seed: Sequence[int]
) -> dict[Group, int]:
    """Return each group's index into `sizes`, stratified by label."""
    if not label_counts:
        return {}
    ranked = _rank_groups(label_counts, seed)
    parts = stratify_groups(np.stack([label_counts[name] for name in ranked]), sizes)
    return dict(zip(ranked, parts.tolist(), strict=True))


def draw_test_folds(
    label_counts: LabelCounts, fold_count: int, fixed_folds: Mapping[Group, int], seed: int
) -> dict[Group, int]:
    """Return the index of the fold that tests each group. New groups fill the smallest folds."""
    new_counts = {group: row for group, row in label_counts.items() if group not in fixed_folds}
    fixed_sizes = Counter(fixed_folds[group] for group in label_counts if group in fixed_folds)
    new_sizes = [0] * fold_count
    for _ in new_counts:
        smallest = min(range(fold_count), key=lambda fold: fixed_sizes[fold] + new_sizes[fold])
        new_sizes[smallest] += 1
    return dict(fixed_folds) | _partition_groups(new_counts, new_sizes, [seed])


@dataclass(frozen=True)
class SplitDraw:
    """One draw of held-out splits from a set of labelled groups.

    Attributes:
        label_counts: The groups to divide.
        fractions: The fraction of the groups for each held-out split. Train takes the rest.
        fixed: The groups whose split an earlier draw has decided.
        seed: The integers that seed the order of the groups.
        requires_every_label: Whether train must keep a row of every label.
    """

    label_counts: LabelCounts
    fractions: Mapping[Split, float]
    fixed: Assignment
    seed: Sequence[int]
    requires_every_label: bool

    def draw(self) -> Assignment:
        """Return each group's split. The result can train a model if any result can."""
        if not self.label_counts:
            return {}
        for requires_test in (self.fractions.get("test", 0) > 0, False):
            for extra_dev_count in range(MAX_EXTRA_DEV_GROUPS + 1):
                assignment = self._stratify(extra_dev_count)
                if self._is_usable(assignment, requires_test):
                    return assignment
            for assignment in self._enumerate_minimal_assignments(requires_test):
                if self._is_usable(assignment, requires_test):
                    return self._fill_held_out_splits(assignment)
        return self._stratify(0)

    @property
    def _new_counts(self) -> LabelCounts:
        return {group: row for group, row in self.label_counts.items() if group not in self.fixed}

    @property
    def _fixed_assignment(self) -> Assignment:
        return {group: split for group, split in self.fixed.items() if group in self.label_counts}

    def _count_missing_groups(self, split: Split) -> int:
        """Return the number of new groups that bring `split` to its fraction of the rows."""
        new_counts = self._new_counts
        if not new_counts:
            return 0
        # Fixed groups count by their rows, since they may be far smaller than the new ones.
        rows_per_new_group = np.sum(list(new_counts.values())) / len(new_counts)
        fixed_sizes: dict[Split, float] = defaultdict(float)
        for group, fixed_split in self._fixed_assignment.items():
            fixed_sizes[fixed_split] += self.label_counts[group].sum() / rows_per_new_group
        fraction = self.fractions[split]
        target_size = fraction * (len(new_counts) + sum(fixed_sizes.values()))
        min_count = int(fraction > 0 and fixed_sizes[split] == 0)
        return max(round(target_size - fixed_sizes[split]), min_count)

    def _stratify(self, extra_dev_count: int) -> Assignment:
        new_counts = self._new_counts
        has_fixed_train = "train" in self._fixed_assignment.values()
        available_count = len(new_counts) if has_fixed_train else max(len(new_counts) - 1, 0)
        sizes: list[int] = []
        for split in self.fractions:
            missing_count = self._count_missing_groups(split)
            if split == "dev":
                missing_count += extra_dev_count
            sizes.append(min(missing_count, available_count - sum(sizes)))
        parts = _partition_groups(new_counts, [*sizes, len(new_counts) - sum(sizes)], self.seed)
        splits: list[Split] = [*self.fractions, "train"]
        return self._fixed_assignment | {group: splits[part] for group, part in parts.items()}

    def _count_labels(self, assignment: Assignment, *splits: Split) -> int:
        """Return the number of distinct labels in `splits`."""
        rows = [self.label_counts[group] for group in assignment if assignment[group] in splits]
        return int(np.count_nonzero(np.sum(rows, axis=0)))

    def _is_usable(self, assignment: Assignment, requires_test: bool) -> bool:
        required_train_count = 2
        if self.requires_every_label:
            required_train_count = max(self._count_labels(assignment, "train", "dev", "test"), 2)
        return (
            self._count_labels(assignment, "dev") >= 2
            and self._count_labels(assignment, "train") >= required_train_count
            and (not requires_test or "test" in assignment.values())
        )

    def _select_candidates(self) -> list[Group]:
        """Return new groups that train can spare, and few of each combination of labels."""
        group_counts = np.count_nonzero(list(self.label_counts.values()), axis=0)
        seen_counts: dict[bytes, int] = defaultdict(int)
        candidates = []
        for group in _rank_groups(self._new_counts, self.seed):
            has_label = self.label_counts[group] > 0
            seen_counts[has_label.tobytes()] += 1
            is_required = self.requires_every_label and (group_counts[has_label] == 1).any()
            if not is_required and seen_counts[has_label.tobytes()] <= MAX_REQUIRED_GROUPS:
                candidates.append(group)
        return candidates

    def _enumerate_minimal_assignments(self, requires_test: bool) -> Iterator[Assignment]:
        """Yield the assignments that add at most two groups to dev and one to test.

        Moving a surplus group back to train keeps an assignment usable. If any assignment is
        usable, one of these is therefore usable too.
        """
        candidates = self._select_candidates()
        baseline: Assignment = dict.fromkeys(self._new_counts, "train")
        baseline |= self._fixed_assignment
        for dev_groups in chain.from_iterable(combinations(candidates, size) for size in range(3)):
            assignment = dict(baseline)
            for group in dev_groups:
                assignment[group] = "dev"
            if not self._is_usable(assignment, requires_test=False):
                continue
            yield assignment
            if requires_test:
                for group in candidates:
                    if group not in dev_groups:
                        yield assignment | {group: "test"}

    def _fill_held_out_splits(self, assignment: Assignment) -> Assignment:
        """Move groups out of train until each split has its size, preferring the stratified one."""
        stratified = self._stratify(0)
        ranked = _rank_groups(self._new_counts, self.seed)
        for split in self.fractions:
            assigned_count = sum(assignment[group] == split for group in ranked)
            missing_count = self._count_missing_groups(split) - assigned_count
            for group in sorted(ranked, key=lambda group: stratified[group] != split):
                if missing_count > 0 and assignment[group] == "train":
                    extended = assignment | {group: split}
                    if self._is_usable(extended, requires_test=False):
                        assignment = extended
                        missing_count -= 1
        return assignment
