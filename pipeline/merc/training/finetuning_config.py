"""Define the inputs of fine-tuning, which never include the test split."""

from dataclasses import dataclass

from merc.corpora.corpus import Corpus, Utterance
from merc.errors import UserError
from merc.features.text.transformer import Transformer
from merc.training.settings import FinetuneSettings


@dataclass(frozen=True)
class FinetuningConfig:
    """Hold all inputs that determine a fine-tuned encoder.

    Attributes:
        utterances: The train and dev utterances that have text, without their media fields.
        labels: The class names.
        base_extractor: The text extractor whose pretrained model is fine-tuned.
        settings: The hyperparameters.
    """

    utterances: list[Utterance]
    labels: list[str]
    base_extractor: Transformer
    settings: FinetuneSettings

    @staticmethod
    def from_corpus(
        corpus: Corpus, base_extractor: Transformer, settings: FinetuneSettings
    ) -> "FinetuningConfig":
        """Select the train and dev text of `corpus`. Both splits must have labelled text."""
        utterances = [
            Utterance(
                row.id, row.dialogue, row.speaker, text=row.text, label=row.label, split=row.split
            )
            for row in corpus.utterances
            if row.text and row.split in ("train", "dev")
        ]
        for split in ("train", "dev"):
            if not any(row.label and row.split == split for row in utterances):
                raise UserError(
                    f"text.finetune needs labelled text in the {split} split, and there is none. "
                    "To use an encoder that is already fine-tuned, set text.encoder."
                )
        return FinetuningConfig(utterances, corpus.labels, base_extractor, settings)

    @staticmethod
    def create_for_folds(
        corpus: Corpus, base_extractor: Transformer, settings: FinetuneSettings
    ) -> list["FinetuningConfig"]:
        """Return one configuration per cross-validation fold, or a single one without folds."""
        configs = [
            FinetuningConfig.from_corpus(fold_corpus, base_extractor, settings)
            for fold_corpus in corpus.corpora_by_fold.values()
        ]
        if corpus.training_error_message:
            raise UserError(
                f"text.finetune cannot train on this corpus. {corpus.training_error_message}"
            )
        return configs
