"""The `merc` command. Each subcommand imports what it needs, so `--help` is fast."""

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import merc
from merc_flows.command import configure_command_process

if TYPE_CHECKING:
    from merc.config.resolved import Params

DEFAULT_FACE_WEIGHTS_PATH = Path("outputs/face.safetensors")

app = typer.Typer(
    description="Multimodal emotion recognition in conversation recordings.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a setting. May be repeated."),
]
OutputOption = Annotated[Path, typer.Option(help="Output directory.")]
CorpusSource = Annotated[Path, typer.Argument(help="Corpus directory or manifest file.")]
ExtractDirectory = Annotated[
    Path, typer.Argument(help="Extract directory from `merc extract` or `merc import`.")
]
CorpusName = Annotated[
    str | None, typer.Option(help="Corpus name. By default, it is detected from the layout.")
]
Modalities = Annotated[
    str | None,
    typer.Option(
        metavar="text,audio,face", help="Modalities to extract. By default, data.modalities."
    ),
]
SeedCount = Annotated[int | None, typer.Option(help="Number of seeds. By default, train.seeds.")]
TranscriptFile = Annotated[
    Path | None,
    typer.Option(
        help="Transcript file. By default, merc looks for one, and runs Whisper if there is none."
    ),
]
RttmFile = Annotated[Path | None, typer.Option(help="RTTM file with the speaker diarization.")]
ForceWhisper = Annotated[
    bool, typer.Option("--whisper", help="Transcribe with Whisper, and ignore existing subtitles.")
]


class TextLayers(StrEnum):
    """How `merc import` combines the four RoBERTa layers that a pickle stores."""

    LAST = "last"
    MEAN = "mean"
    JOIN = "join"


def _load_params(command: str, overrides: list[str] | None) -> "Params":
    """Load params.yaml with `overrides`, each of which must be a key that `command` takes."""
    from merc.config.resolved import load_params
    from merc.config.scopes import validate_overrides_in_scope

    params = load_params(overrides or [])
    validate_overrides_in_scope(params, command)
    return params


def _add_whisper_override(whisper: bool, overrides: list[str] | None) -> list[str] | None:
    return [*(overrides or []), "speech.force=true"] if whisper else overrides


def _split_names(names: str | None) -> list[str] | None:
    """Split `names` at commas and whitespace."""
    return None if names is None else names.replace(",", " ").split()


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"merc {merc.__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
def init(
    directory: Annotated[Path, typer.Argument(help="Workspace directory.")],
    upgrade: Annotated[
        bool, typer.Option("--upgrade", help="Upgrade an existing workspace in place.")
    ] = False,
    overrides: Overrides = None,
) -> None:
    """Create a DVC workspace with dvc.yaml, params.yaml and the demo corpus."""
    from merc_flows.workspace import create_workspace, upgrade_workspace

    if upgrade:
        upgrade_workspace(directory, overrides or [])
    else:
        create_workspace(directory, overrides or [])


@app.command()
def settings(overrides: Overrides = None) -> None:
    """List every setting with its current value and its description."""
    from merc.config.listing import format_resolved_params
    from merc.config.resolved import load_params

    print(format_resolved_params(load_params(overrides or [])))


@app.command()
def check(
    source: CorpusSource,
    corpus: CorpusName = None,
    modalities: Modalities = None,
    overrides: Overrides = None,
) -> None:
    """Validate a corpus, and estimate the cost of extracting it."""
    from merc.api.features import resolve_source_params
    from merc.extraction.check import check_corpus

    params = _load_params("check", overrides)
    params = resolve_source_params(params, source, corpus, _split_names(modalities))
    check_corpus(params.extraction)


@app.command()
def extract(
    source: CorpusSource,
    out: OutputOption,
    corpus: CorpusName = None,
    modalities: Modalities = None,
    overrides: Overrides = None,
) -> None:
    """Extract text, audio and face features."""
    from merc_flows.extraction import compute_with_prefect

    merc.extract(
        source,
        out,
        corpus=corpus,
        modalities=_split_names(modalities),
        settings=_load_params("extract", overrides),
        compute=compute_with_prefect,
    )


@app.command()
def inspect(
    features: ExtractDirectory,
    out: OutputOption = Path("outputs/inspect"),
    ids: Annotated[
        list[str] | None, typer.Option("--id", help="Utterance or dialogue id. May be repeated.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="Maximum number of utterances.")] = 100,
    least_confident: Annotated[
        bool,
        typer.Option(
            "--least-sure", help="Show the least confident faces instead of an even sample."
        ),
    ] = False,
    overrides: Overrides = None,
) -> None:
    """Draw contact sheets of the selected faces, with their text and status."""
    from merc.config.consistency import validate_overrides_match_features
    from merc.extraction.contact_sheets import select_sheet_rows, write_contact_sheets
    from merc.inference.extractors import get_builtin_extractor

    params = _load_params("inspect", overrides)
    rows = select_sheet_rows(features, ids or [], limit, least_confident)
    validate_overrides_match_features(params, features, ["face"])
    write_contact_sheets(
        features, rows, out, get_builtin_extractor(params.resolve_extractor("face"))
    )


@app.command("import")
def import_features(
    pickle: Annotated[Path, typer.Argument(help="Pickle file with published features.")],
    out: OutputOption,
    text_layers: Annotated[
        TextLayers, typer.Option(help="How to combine the four stored RoBERTa layers.")
    ] = TextLayers.LAST,
    overrides: Overrides = None,
) -> None:
    """Convert a published feature pickle to an extract directory."""
    from merc.corpora.pickles import import_pickle
    from merc.extraction.job import summarize_feature_statuses
    from merc.settings import MODALITIES

    params = _load_params("import", overrides)
    corpus = import_pickle(pickle, out, params.data, text_layers.value)
    print(
        corpus.format_summary(),
        *(summarize_feature_statuses(out, modality) for modality in MODALITIES),
        sep="\n",
    )
    print(f"For DVC, set data.corpus to {corpus.name} and data.root to {out}.")


@app.command()
def train(
    features: ExtractDirectory,
    out: OutputOption,
    model: Annotated[
        list[str] | None,
        typer.Option(help="Model to train. May be repeated. By default, the setting `models`."),
    ] = None,
    seeds: SeedCount = None,
    overrides: Overrides = None,
) -> None:
    """Train on an extract directory, and write one bundle per model and seed."""
    from merc.config.resolved import load_params
    from merc.config.scopes import validate_overrides_in_scope

    params = load_params(overrides or [])
    validate_overrides_in_scope(params, "train", model or params.selection.models)
    merc.train(features, out, models=model or None, seeds=seeds, settings=params)


@app.command()
def evaluate(
    runs: Annotated[Path, typer.Argument(help="Runs directory, model directory or bundle.")],
    out: OutputOption,
    features: Annotated[
        Path | None,
        typer.Option(help="Extract directory to score. By default, the one used for training."),
    ] = None,
    studies: Annotated[
        Path | None, typer.Option(help="Output directory of `merc study` to include in the report.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Score trained models, and write metrics.json, predictions.csv and report.html."""
    params = _load_params("evaluate", overrides)
    merc.evaluate(runs, out, features=features, studies=studies, settings=params)


@app.command()
def predict(
    media: Annotated[Path, typer.Argument(help="Recording, directory of recordings, or manifest.")],
    out: OutputOption,
    transcript: TranscriptFile = None,
    speakers: RttmFile = None,
    model: Annotated[
        Path | None, typer.Option(help="Bundle directory. By default, the starter model.")
    ] = None,
    whisper: ForceWhisper = False,
    overrides: Overrides = None,
) -> None:
    """Predict each turn's emotion, and write predictions.csv, subtitles and a timeline page."""
    params = _load_params("predict", _add_whisper_override(whisper, overrides))
    loaded_model = merc.load(model, params)
    loaded_model.predict(media, transcript=transcript, speakers=speakers, out=out)


@app.command()
def transcribe(
    media: Annotated[Path, typer.Argument(help="Recording, or directory of recordings.")],
    out: Annotated[Path, typer.Option(help="Output CSV file.")],
    transcript: TranscriptFile = None,
    speakers: RttmFile = None,
    whisper: ForceWhisper = False,
    overrides: Overrides = None,
) -> None:
    """Transcribe recordings to a manifest, whose turns you can label for training."""
    from merc.speech.unlabeled_manifest import write_unlabeled_manifest

    params = _load_params("transcribe", _add_whisper_override(whisper, overrides))
    write_unlabeled_manifest(media, out, transcript, speakers, params.transcription_config)


@app.command()
def export(
    bundle: Annotated[Path, typer.Argument(help="Bundle directory, such as RUNS/MODEL/seed-0.")],
    out: OutputOption,
    overrides: Overrides = None,
) -> None:
    """Export a self-contained bundle, with its fine-tuned encoder and any custom weights."""
    from merc.artifacts.bundle import Bundle, find_bundle
    from merc.config import consistency
    from merc.inference.export import export_bundle
    from merc.settings import MODALITIES

    params = _load_params("export", overrides)
    metadata = Bundle.read(find_bundle(bundle))
    consistency.validate_overrides_match_extractors(params, bundle, metadata)
    consistency.validate_overrides_match_training(params, bundle, metadata)
    export_bundle(
        bundle, out, {modality: params.resolve_extractor(modality) for modality in MODALITIES}
    )
    print(f"Bundle: {out}")


@app.command()
def study(
    features: ExtractDirectory,
    out: OutputOption,
    study_names: Annotated[
        list[str] | None,
        typer.Option("--study", help="Study to run. May be repeated. By default, all."),
    ] = None,
    seeds: SeedCount = None,
    overrides: Overrides = None,
) -> None:
    """Run ablation studies and hyperparameter searches, and write their report."""
    from merc.api.arguments import to_params
    from merc.reporting.study_directory import StudyDirectory
    from merc_flows.studies import plan_study_trials, run_studies

    study_override = f"run_studies={json.dumps(study_names or 'all')}"
    params = _load_params("study", [study_override, *(overrides or [])])
    trials = plan_study_trials(features, to_params(params, train__seeds=seeds))
    # This checks the output directory, so it precedes the training.
    study_output = StudyDirectory(out, features, list(trials.studies))
    study_output.write(run_studies(trials, params))


@app.command()
def serve(overrides: Overrides = None) -> None:
    """Start Prefect and serve the deployment extract-features/local."""
    from merc_flows.serve import serve

    serve(overrides or [])


@app.command()
def train_face(
    ferplus: Annotated[Path, typer.Argument(help="Directory with fer2013new.csv and its images.")],
    out: Annotated[Path, typer.Option(help="Output weights file.")] = DEFAULT_FACE_WEIGHTS_PATH,
    overrides: Overrides = None,
) -> None:
    """Train the face network on FER+, then score it once on FER+'s test images."""
    from merc.hardware import resolve_runtime
    from merc.io.outputs import create_new_file
    from merc.training.face import evaluate_face_network, train_face

    params = _load_params("train-face", overrides)
    runtime = resolve_runtime(params.machine)
    config = params.resolve_section("face_training")
    # Unlike the graph models, this network is large enough for a GPU to gain from bfloat16.
    bfloat16 = runtime.bfloat16 or (runtime.device == "cuda" and params.machine.precision == "auto")
    checkpoint_directory = params.machine.cache / "runs"
    with create_new_file(out, "bundles may need it") as temp_path:
        validation_scores = train_face(
            ferplus, temp_path, config, runtime.device, bfloat16, checkpoint_directory
        )
    test_scores = evaluate_face_network(out, ferplus, runtime.device)
    print(json.dumps({"validation": validation_scores, "test": test_scores}, indent=2))
    print(f"To extract with it, set face.weights to {out}.")


def main() -> None:
    """Run the `merc` command."""
    with configure_command_process():
        app()
