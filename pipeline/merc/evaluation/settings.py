"""The `evaluate` section of params.yaml."""

from merc.settings import Settings, define_setting


class EvaluateSettings(Settings):
    bootstrap_samples: int = define_setting(
        1000,
        "Number of bootstrap resamples of the dialogues for each 95% confidence interval.",
        ge=100,
        le=100_000,
    )
    show_epoch_chosen_on_test: bool = define_setting(
        False,
        "Whether to show the inflated score from selecting the epoch on test, which requires "
        "train.keep_epochs.",
    )
    show_text: bool = define_setting(
        True, "Whether report.html includes the corpus's text, speaker names and identifiers."
    )
    allow_missing_modalities: bool = define_setting(
        False, "Whether to score a model on features that lack a modality it was trained on."
    )
