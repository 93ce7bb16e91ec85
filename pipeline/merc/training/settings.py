"""Define the `train`, `finetune` and `face_training` sections of params.yaml."""

from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from merc.models.settings import ClassWeights, Dropout
from merc.settings import MODALITIES, Modality, Settings, define_setting

# These keys of `train` override the key of the same name in each model's section.
MODEL_OVERRIDE_KEYS = ("epochs", "class_weights", "mix")


class TrainSettings(Settings):
    """Configure the training of all conversation models."""

    modalities: list[Modality] = define_setting(
        MODALITIES,
        "Modalities to train on; if unset, all that have vectors in the train split.",
        min_length=1,
    )
    seeds: PositiveInt = define_setting(
        10, "Number of random seeds, each of which trains one bundle."
    )
    epochs: PositiveInt | None = define_setting(
        None, "Number of epochs for all models; if unset, each model's own setting applies."
    )
    class_weights: ClassWeights | None = define_setting(
        None,
        "Class weighting for all models: none, root_balanced, balanced, or an exponent of the "
        "inverse class frequency from 0 to 1.",
    )
    mix: bool | None = define_setting(
        None, "Whether all models use stacking; if unset, each model's own setting applies."
    )
    modality_dropout: Dropout = define_setting(
        0.0, "Probability of masking each modality of a training utterance."
    )
    text_swap: Dropout | Literal["auto"] = define_setting(
        "auto",
        "Probability of replacing a training text vector with a random utterance's; auto "
        "estimates it for a fine-tuned encoder, and is otherwise 0.",
    )
    average_weights: bool = define_setting(
        True,
        "Whether to evaluate and save an exponential moving average (EMA) of the weights, which "
        "neither paper does.",
    )
    keep_epochs: bool = define_setting(
        False, "Whether the bundle also stores the weights of every epoch."
    )


class FinetuneSettings(Settings):
    """Configure the fine-tuning of the text encoder."""

    preset: str = define_setting(
        "context",
        "Entry of finetune_presets that supplies the defaults: context, papers, meld_base, "
        "meld_large or your own.",
    )
    form: Literal["context", "utterance"] = define_setting(
        "context",
        "Encoder input: context encodes a window of the dialogue in one pass, and utterance "
        "encodes each utterance alone.",
    )
    pooling: Literal["prompt", "cls", "mean"] = define_setting(
        "cls",
        "Source of an utterance's vector: its first token (cls), the mean of its tokens (mean), "
        "or the mask token of an appended 'Speaker feels <mask>' (prompt).",
    )
    method: Literal["lora", "full"] = define_setting(
        "lora", "Parameters to train: low-rank adapters (lora) or all unfrozen weights (full)."
    )
    lora_rank: PositiveInt = define_setting(16, "Rank of the LoRA adapters.")
    frozen_share: float = define_setting(
        0.25,
        "Fraction of the layers to freeze, from the bottom; freezing any layer also freezes the "
        "embeddings.",
        ge=0,
        lt=1,
    )
    epochs: PositiveInt = define_setting(4, "Number of fine-tuning epochs.")
    batch_tokens: PositiveInt = define_setting(
        512, "Approximate number of tokens in a batch, with padding."
    )
    lora_learning_rate: PositiveFloat = define_setting(
        0.0004, "Base learning rate if method is lora."
    )
    full_learning_rate: PositiveFloat = define_setting(
        0.00002, "Base learning rate if method is full."
    )
    weight_decay: NonNegativeFloat = define_setting(0.01, "Weight decay of the AdamW optimizer.")
    seed: NonNegativeInt = define_setting(
        0, "Random seed for initialization, batch order and dropout."
    )

    @property
    def learning_rate(self) -> float:
        return self.lora_learning_rate if self.method == "lora" else self.full_learning_rate


class FaceTrainingSettings(Settings):
    """Configure `merc train-face`. The built-in network was trained with these defaults."""

    start_from: str | None = define_setting(
        "timm/densenet121.ra_in1k",
        "Hub repository or safetensors file with the initial DenseNet-121 weights; null selects "
        "random initialization.",
    )
    input_size: PositiveInt = define_setting(
        96, "Side length in pixels to which face crops are resized."
    )
    epochs: PositiveInt = define_setting(40, "Number of training epochs.")
    batch_size: PositiveInt = define_setting(256, "Number of images in a training batch.")
    learning_rate: PositiveFloat = define_setting(
        0.001, "Base learning rate, which has linear warmup and cosine decay."
    )
    weight_decay: NonNegativeFloat = define_setting(0.1, "Weight decay of the AdamW optimizer.")
    seed: NonNegativeInt = define_setting(
        0, "Random seed for initialization, batch order and augmentation."
    )
