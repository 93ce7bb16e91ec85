"""Runs the stages of dvc.yaml, and computes their stamps.

A stamp is a JSON file with the dependencies of a stage that DVC cannot track: settings, the media
files of a manifest, model files, source code and library versions. If none of them has changed,
`prepare` writes identical stamps, and DVC skips all other stages.
"""

import json
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from merc.api.training import evaluate, train
from merc.artifacts.features import MANIFEST_TABLE_FILE, get_features_path
from merc.config.resolved import BUILT_IN_PARAMS, Params, load_params
from merc.config.studies import plan_studies
from merc.corpora.media_links import link_media
from merc.errors import UserError, log
from merc.io.atomic import write_text
from merc.io.digests import compute_digest
from merc.io.sources import compute_code_identity
from merc.pages.render import hash_page_sources
from merc.settings import MODALITIES, Modality
from merc.studies.records import STUDIES_FILE, write_studies
from merc.training.config import TrainingConfig
from merc_flows.extraction import compute_with_prefect
from merc_flows.stages import (
    ACTIVE_ENCODERS_PATH,
    FEATURES_DIRECTORY,
    REPORT_DIRECTORY,
    RUNS_DIRECTORY,
    STAMPS_DIRECTORY,
    STUDIES_DIRECTORY,
)
from merc_flows.stages.backup import back_up_user_files
from merc_flows.studies import plan_study_trials, run_studies

MODALITY_BY_STAGE = {f"extract_{modality}": modality for modality in MODALITIES}
REPORT_LIBRARIES = ("torch", "scipy", "scikit-learn", "matplotlib")
# By stage: the output that no output manifest lists.
UNLISTED_OUTPUTS = {
    "prepare": FEATURES_DIRECTORY / MANIFEST_TABLE_FILE,
    "finetune": ACTIVE_ENCODERS_PATH.parent,
    "study": STUDIES_DIRECTORY / STUDIES_FILE,
} | {
    stage: get_features_path(FEATURES_DIRECTORY, modality)
    for stage, modality in MODALITY_BY_STAGE.items()
}


def _describe_training(config: TrainingConfig, params: Params) -> list:
    """Return the settings and code hashes that training with `config` depends on."""
    # Which fine-tuning preset applies is known only after extraction, so all of them are included.
    presets_hash = compute_digest(
        [BUILT_IN_PARAMS["finetune_presets"], params.get_user_section("finetune_presets")]
    )
    model_values = {
        name: value
        for name, value in params.get_user_section(config.name).items()
        if value is not None
    }
    machine = params.machine
    user_values = [
        model_values,
        params.get_user_section("train"),
        machine.device,
        machine.precision,
    ]
    return [config.identity, config.train.model_dump(), presets_hash, user_values]


def _describe_studies(params: Params) -> list:
    """Return the dependencies of the `study` stage, which has none if no study is selected."""
    dependencies: list = []
    for name, variants in plan_studies(params).items():
        for variant in variants:
            training = _describe_training(variant.training_config, params)
            dependencies.append(
                [name, variant.name, variant.search_overrides, variant.needs_projection, training]
            )
    if dependencies:
        dependencies.append(
            compute_code_identity(["merc.studies.trials", "merc.evaluation.leakage_checks"])
        )
        dependencies.append(params.data.max_repeated_share)
    return dependencies


def _describe_evaluation(params: Params) -> list:
    """Return the dependencies of the `evaluate` stage."""
    return [
        compute_code_identity(["merc.reporting.evaluate"], REPORT_LIBRARIES),
        hash_page_sources(Path(str(files("merc.reporting") / "page"))),
        params.resolve_section("evaluate").model_dump(),
        [params.selection.models, params.data.max_repeated_share, params.machine.device],
    ]


def compute_stamp(stage: str, params: Params) -> str:
    """Return the stamp of `stage`, such as `extract_text` or `train@match`, as JSON text."""
    kind, _, model = stage.partition("@")
    dependencies: Any
    if kind == "finetune":
        dependencies = params.extraction.compute_encoder_identity()
    elif kind in MODALITY_BY_STAGE:
        dependencies = params.extraction.compute_table_identity(MODALITY_BY_STAGE[kind])
    elif kind == "train":
        dependencies = [
            compute_code_identity(["merc.training.runs"]),
            _describe_training(params.resolve_training_config(model), params),
        ]
    elif kind == "study":
        dependencies = _describe_studies(params)
    else:
        dependencies = _describe_evaluation(params)
    return json.dumps(dependencies, indent=1, default=str)


def _prepare(params: Params) -> None:
    """Validate the settings and the corpus, and write all stamps and the manifest."""
    back_up_user_files(params.machine.cache)
    params.validate_sections(params.active_sections)  # fail before any long-running stage starts
    log.info(params.extraction.corpus.format_summary())
    params.extraction.audit()
    train_stages = [f"train@{name}" for name in params.selection.models]
    for stage in ("finetune", *MODALITY_BY_STAGE, *train_stages, "study", "evaluate"):
        write_text(STAMPS_DIRECTORY / f"{stage}.json", compute_stamp(stage, params))
    corpus = params.extraction.corpus
    linked_utterances = link_media(corpus.utterances, FEATURES_DIRECTORY)
    replace(corpus, utterances=linked_utterances).write(FEATURES_DIRECTORY)


def _extract_modality(modality: Modality, params: Params) -> None:
    encoder_paths = []
    if modality == "text":
        names = json.loads(ACTIVE_ENCODERS_PATH.read_bytes())["encoders"]
        encoder_paths = [ACTIVE_ENCODERS_PATH.with_name(name) for name in names]
    params.extraction.write_tables(
        [modality], FEATURES_DIRECTORY, encoder_paths, compute_with_prefect
    )


def _compute_outputs(stage: str, params: Params) -> None:
    kind, _, model = stage.partition("@")
    # Otherwise DVC would cache the result of the new settings under the old stamp.
    if (STAMPS_DIRECTORY / f"{stage}.json").read_text("utf-8") != compute_stamp(stage, params):
        raise UserError(f"A dependency of {stage} has changed since `prepare`. Run: dvc repro")
    if kind == "finetune":
        names = [encoder.name for encoder in params.extraction.install_encoders(FEATURES_DIRECTORY)]
        write_text(ACTIVE_ENCODERS_PATH, json.dumps({"encoders": names}))
    elif kind in MODALITY_BY_STAGE:
        _extract_modality(MODALITY_BY_STAGE[kind], params)
    elif kind == "train":
        # The encoder is the finetune stage's output, and the bundles point to it.
        train(FEATURES_DIRECTORY, RUNS_DIRECTORY, models=model, settings=params, copy_encoder=False)
    elif kind == "study":
        write_studies(
            STUDIES_DIRECTORY, run_studies(plan_study_trials(FEATURES_DIRECTORY, params), params)
        )
    else:
        models = params.selection.models
        evaluate(
            RUNS_DIRECTORY,
            REPORT_DIRECTORY,
            features=FEATURES_DIRECTORY,
            studies=STUDIES_DIRECTORY,
            models=models,
            settings=params,
        )


def run_stage(stage: str) -> None:
    """Run one stage of dvc.yaml, such as `prepare` or `train@match`."""
    params = load_params()
    try:
        if stage == "prepare":
            _prepare(params)
        else:
            _compute_outputs(stage, params)
    finally:
        # DVC deletes the next stage's outputs now, and they may have been edited during this one.
        back_up_user_files(params.machine.cache, UNLISTED_OUTPUTS.get(stage))
