"""Names each model's training corpus, which need not be the one that it is scored on."""

from merc.artifacts.bundle import Bundle
from merc.artifacts.features import read_manifest_metadata
from merc.evaluation.results import EvaluationResults
from merc.training.fingerprints import describe_corpus, find_training_data


def _describe_training_data(bundle: Bundle, results: EvaluationResults) -> str:
    """Return the end of a sentence that starts with "Trained on"."""
    scored_corpus = describe_corpus(results.features_directory)
    if find_training_data(results.features_directory, bundle):
        return f"{scored_corpus}, and scored on its held-out splits."
    training_corpus = bundle.corpus or "a corpus that the bundle does not record"
    sentence = f"{training_corpus}, and scored on other features: {scored_corpus}."
    metadata = read_manifest_metadata(results.features_directory)
    if bundle.notice and bundle.notice != metadata.notice:
        sentence += f" About the training corpus: {bundle.notice}"
    return sentence


def describe_training_corpora(results: EvaluationResults) -> str:
    """Return one sentence for each training corpus, with its models if there are several."""
    descriptions: dict[str, str] = {}
    models_by_description: dict[str, list[str]] = {}
    for model, runs in results.runs.items():
        bundle = runs[0].bundle
        if bundle.data_digest not in descriptions:
            descriptions[bundle.data_digest] = _describe_training_data(bundle, results)
        models_by_description.setdefault(descriptions[bundle.data_digest], []).append(model)
    if len(models_by_description) == 1:
        return f"Trained on {next(iter(models_by_description))}"
    return " ".join(
        f"{', '.join(models)}: trained on {description}"
        for description, models in models_by_description.items()
    )
