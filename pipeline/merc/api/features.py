"""Feature extraction, and access to features as a DataFrame or as PyTorch Geometric batches."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from merc.api.arguments import (
    PathName,
    SettingsLike,
    to_name_list,
    to_optional_path,
    to_params,
    to_path,
)
from merc.artifacts.features import MANIFEST_TABLE_FILE, read_features, read_manifest_metadata
from merc.config.resolved import Params
from merc.corpora.loading import detect_corpus_name
from merc.errors import UserError, convert_os_errors
from merc.extraction.corpus import JobRunner
from merc.extraction.threads import run_jobs_in_process
from merc.io.tables import read_table
from merc.plugins import BUILT_IN_COMPONENTS
from merc.settings import MODALITIES, SPLITS, Split
from merc.training.dataset import load_dataset

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch_geometric.loader import DataLoader


@dataclass(frozen=True)
class Features:
    """An extract directory. It is path-like, so it can be passed to `train` and `evaluate`."""

    folder: Path

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def labels(self) -> list[str]:
        """The class names, in the order of their indices."""
        return read_manifest_metadata(self.folder).labels

    def table(self) -> "DataFrame":
        """Return the manifest with the columns `MODALITY_status` and `MODALITY_vector`.

        Each vector is a (feature_dim,) array, or None if it is missing.
        """
        table, _ = read_table(self.folder / MANIFEST_TABLE_FILE)
        for modality in MODALITIES:
            feature_table, _ = read_features(self.folder, modality, ["status", "vector"])
            for name in feature_table.column_names:
                table = table.append_column(f"{modality}_{name}", feature_table[name])
        return table.to_pandas()

    def batches(
        self, split: Split, batch_size: int = 16, shuffle: bool = False, fold: int | None = None
    ) -> "DataLoader":
        """Return a loader of graphs without edges: one per dialogue, with a node per utterance.

        The nodes are in chronological order, and have these attributes:

        - `MODALITY_vector`: (utterance_count, feature_dim), for each modality in the train split.
          It is standardized with the train split's statistics, and zero where missing.
        - `present`: an (utterance_count, modality_count) mask of the vectors that exist.
        - `speaker`: the speaker's index within the dialogue.
        - `id`: the utterance id.
        - `y`: the index in `labels`, or -1 for an utterance without a label.

        Args:
            split: "train", "dev" or "test".
            batch_size: The number of dialogues per batch.
            shuffle: Whether to shuffle the dialogues in each epoch.
            fold: The 1-based fold, which is required if the directory has folds.
        """
        with warnings.catch_warnings(action="ignore"):  # its use of TorchScript is deprecated
            from torch_geometric.loader import DataLoader

        from merc.training.batches import build_dialogue_graphs

        if split not in SPLITS:
            raise UserError(f"split is {split!r}. Choose from: {', '.join(SPLITS)}.")
        dataset = load_dataset(self.folder, ["train", split], MODALITIES, fold=fold)
        graphs = build_dialogue_graphs(dataset.drop_untrained_modalities(), split)
        return DataLoader(graphs, batch_size, shuffle)


@convert_os_errors()
def load_features(folder: PathName) -> Features:
    """Open an extract directory that `extract`, `merc extract` or `merc import` wrote."""
    directory = to_path(folder, "folder")
    read_table(directory / MANIFEST_TABLE_FILE, [])  # raises UserError if it is missing or damaged
    return Features(directory)


def resolve_source_params(
    settings: SettingsLike,
    source: Path | None,
    corpus: str | None,
    modalities: Sequence[str] | None,
) -> Params:
    """Apply `source`, `corpus` and `modalities` to `settings`.

    If neither `corpus` nor an override names the corpus, it is detected from the layout of
    `source`. For a generic layout, a user-defined preset or reader in `settings` still applies.
    """
    params = to_params(settings)
    if source and not corpus and "corpus" not in params.list_overridden_keys("data"):
        corpus = detect_corpus_name(source)
        if corpus == "custom" and params.corpus not in BUILT_IN_COMPONENTS["corpus"]:
            corpus = params.corpus
    return to_params(params, data__root=source, data__corpus=corpus, data__modalities=modalities)


@convert_os_errors()
def extract(
    source: PathName | None,
    out: PathName,
    *,
    corpus: str | None = None,
    modalities: str | Sequence[str] | None = None,
    settings: SettingsLike = None,
    compute: JobRunner = run_jobs_in_process,
) -> Features:
    """Extract the features of a corpus. Features that are in the cache are not computed again.

    Args:
        source: A corpus directory or a manifest file. None uses `data.root` and `data.corpus`.
        out: The extract directory to write.
        corpus: The value of `data.corpus`. By default, it is detected from the layout of `source`.
        modalities: A subset of "text", "audio" and "face". By default, `data.modalities`.
        settings: Overrides such as `{"text.finetune": True}`, or the path of a params.yaml.
        compute: The function that runs the extraction jobs. The default uses threads of this
            process, and the CLI passes one that uses Prefect.
    """
    source_path = to_optional_path(source, "source")
    params = resolve_source_params(settings, source_path, corpus, to_name_list(modalities))
    output_directory = to_path(out, "out")
    params.extraction.write(output_directory, compute)
    return Features(output_directory)
