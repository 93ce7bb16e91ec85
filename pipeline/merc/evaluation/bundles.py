"""Finds the bundles in a runs directory and groups them by model, seed and fold."""

from collections.abc import Sequence
from pathlib import Path

from merc.artifacts.bundle import Bundle, list_bundle_directories
from merc.artifacts.features import list_folds
from merc.errors import UserError
from merc.plugins import BUILT_IN_COMPONENTS
from merc.training.dataset import load_dataset
from merc.training.fingerprints import get_training_features_directory

# One seed's bundles with their directories. The key is None without cross-validation.
BundlesByFold = dict[int | None, tuple[Path, Bundle]]


def _are_same_experiment(first: Bundle, second: Bundle) -> bool:
    """Return whether two bundles differ only in their seed or fold."""
    if (first.model, first.settings, first.code) != (second.model, second.settings, second.code):
        return False
    if (first.fold is None) != (second.fold is None):
        return False
    return first.fold != second.fold or first.data_digest == second.data_digest


def find_bundles(
    runs_directory: Path, model_names: Sequence[str] | None
) -> dict[str, dict[Path, Bundle]]:
    """Return each model's bundles by directory, in seed order.

    Args:
        runs_directory: A runs directory, one model's directory, or one bundle.
        model_names: The models to include, or None for all.

    Raises:
        UserError: If there is no bundle, or one model's bundles are from different experiments.
    """
    bundles = {
        directory: Bundle.read(directory)
        for directory in list_bundle_directories(runs_directory)
        if model_names is None or directory.parent.name in model_names
    }
    if not bundles:
        raise UserError(
            f"{runs_directory} holds no bundle. Pass the directory that `merc train --out` wrote."
        )
    model_ranks = {name: rank for rank, name in enumerate(BUILT_IN_COMPONENTS["model"])}

    def get_sort_key(directory: Path) -> tuple[int, int, Path]:
        bundle = bundles[directory]
        return model_ranks.get(bundle.model, len(model_ranks)), bundle.seed, directory

    bundles_by_model: dict[str, dict[Path, Bundle]] = {}
    for directory in sorted(bundles, key=get_sort_key):
        bundle = bundles[directory]
        name = bundle.model if directory == runs_directory else directory.resolve().parent.name
        model_bundles = bundles_by_model.setdefault(name, {})
        for other_directory, other_bundle in model_bundles.items():
            if not _are_same_experiment(other_bundle, bundle):
                raise UserError(
                    f"{other_directory} and {directory} differ in settings, data or code, so they "
                    "are not seeds of one model. Delete the stale bundle, or train into a new "
                    "directory."
                )
        model_bundles[directory] = bundle
    return bundles_by_model


def find_training_features(bundles: dict[Path, Bundle]) -> Path:
    """Return the extract directory that `bundles` were trained on.

    Raises:
        UserError: If they record several directories, or the directory is missing or has changed.
    """
    directories = {
        get_training_features_directory(directory, bundle) for directory, bundle in bundles.items()
    }
    if len(directories) > 1 or not min(directories).is_dir():
        names = " and ".join(map(str, sorted(directories)))
        raise UserError(
            f"The models were trained on {names}. Pass one existing extract directory with "
            "--features."
        )
    features_directory = directories.pop()
    # If the directory was overwritten with another split, its test rows may be training rows.
    training_sets = {
        (tuple(bundle.widths), bundle.fold, bundle.data_digest) for bundle in bundles.values()
    }
    for modalities, fold, expected_digest in training_sets:
        if fold in list_folds(features_directory):
            data = load_dataset(features_directory, ["train", "dev"], modalities, fold=fold)
            if data.digest == expected_digest:
                continue
        raise UserError(
            f"{features_directory} has changed since training. Train again, or pass it with "
            "--features to score it after a check for data leakage."
        )
    return features_directory


def group_by_seed(bundles: dict[Path, Bundle], features_directory: Path) -> list[BundlesByFold]:
    """Group one model's bundles by seed, with a bundle for each fold of `features_directory`.

    A bundle that was trained without cross-validation is used for every fold.

    Raises:
        UserError: If a seed's folds differ from those of `features_directory`.
    """
    folds = list_folds(features_directory)
    groups: dict[object, BundlesByFold] = {}
    for directory, bundle in bundles.items():
        group_key = bundle.seed if bundle.fold else directory
        groups.setdefault(group_key, {})[bundle.fold] = directory, bundle

    seeds = []
    for bundles_by_fold in groups.values():
        directory, bundle = next(iter(bundles_by_fold.values()))
        if None in bundles_by_fold or (len(bundles_by_fold) == 1 and folds == [None]):
            seeds.append(dict.fromkeys(folds, (directory, bundle)))
        elif bundles_by_fold.keys() == set(folds):
            seeds.append(bundles_by_fold)
        else:
            actual_folds = ", ".join(map(str, bundles_by_fold))
            expected_folds = f"requires folds 1 to {folds[-1]}" if folds[-1] else "has no folds"
            raise UserError(
                f"{directory} and the other bundles of its seed cover folds {actual_folds}, but "
                f"{features_directory} {expected_folds}. Pass the whole runs directory to score "
                "the features that it was trained on, or one bundle to score other features."
            )
    return seeds
