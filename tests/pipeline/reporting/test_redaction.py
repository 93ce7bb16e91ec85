"""With evaluate.show_text=false, no name or text from the corpus reaches the report."""

from dataclasses import replace

import pytest

import merc
from merc.artifacts.features import get_features_path
from merc.config.resolved import load_params
from merc.corpora.data_warning import DataWarning
from merc.io.tables import read_table, write_table
from merc.reporting.study_directory import StudyDirectory
from merc_flows.studies import plan_study_trials
from tests.support.commands import call_cli
from tests.support.synthetic_features import write_synthetic_features

pytestmark = pytest.mark.xdist_group("redaction")
SETTINGS = ["device=cpu", "train.epochs=1", "train.seeds=1", "data.max_repeated_share=1"]
OVERLAP_MESSAGE = "test utterances repeat what the model was trained or selected on"


def add_secrets_and_overlap(utterances, vectors):
    """Mark every name and text as secret, and make the first test dialogue copy a training one."""
    for index, utterance in enumerate(utterances):
        utterances[index] = replace(
            utterance,
            id=f"secret-id-{utterance.id}",
            dialogue=f"secret-dialogue-{utterance.dialogue}",
            speaker=f"secret-speaker-{utterance.speaker}",
            text=f"secret-text {index}",
        )
    for position in range(6):
        text = f"secret-text that two of the dialogues have at position {position}"
        for index in (position, 4 * 6 + position):
            utterances[index] = replace(utterances[index], text=text)
            for modality_vectors in vectors.values():
                modality_vectors[index] = modality_vectors[position]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Return a directory with the runs and a study of a corpus that has secret names."""
    directory = tmp_path_factory.mktemp("redaction")
    features = write_synthetic_features(
        directory / "features", [6] * 20, edit=add_secrets_and_overlap
    )
    audio_path = get_features_path(features, "audio")
    table, header = read_table(audio_path)
    extractor = {"extractor": "table", "width": 16, "columns": ["is_secret-column-Ann"]}
    write_table(audio_path, table, header | {"extractor": extractor})
    merc.train(features, directory / "runs", models=["mlp"], settings=load_params(SETTINGS, None))
    study = "studies.widths={models: [mlp], sweep: [{set: [mlp.width], to: [8, 16]}]}"
    trials = plan_study_trials(
        features, load_params([*SETTINGS, study, "run_studies=[widths]"], None)
    )
    for run_trial in trials.list_pending():
        run_trial()
    StudyDirectory(directory / "studies", features, ["widths"]).write(trials.collect_results())
    return directory


def write_report(workspace, output_directory, show_text):
    """Evaluate the runs and the study of `workspace`, and return the log."""
    return call_cli(
        "evaluate", workspace / "runs", "--studies", workspace / "studies",
        "--out", output_directory, "--set=device=cpu", "--set=data.max_repeated_share=1",
        f"--set=evaluate.show_text={show_text}",
    )  # fmt: skip


def test_unredacted_page_contains_names_and_warning_examples(workspace, tmp_path):
    write_report(workspace, tmp_path, show_text="true")
    page = (tmp_path / "report.html").read_text()
    assert f"{OVERLAP_MESSAGE}, as in " in page
    for kind in ("id", "dialogue", "speaker", "text", "column"):
        assert f"secret-{kind}" in page


def test_only_prediction_files_of_a_redacted_report_contain_names(workspace, tmp_path):
    output = write_report(workspace, tmp_path, show_text="false")
    assert f"{OVERLAP_MESSAGE}." in (tmp_path / "report.html").read_text()
    assert f"{OVERLAP_MESSAGE}, as in 'secret-dialogue-d4'." in output
    paths = [*tmp_path.rglob("*"), *(workspace / "studies").rglob("*")]
    leaking_files = {
        path.name for path in paths if path.is_file() and b"secret" in path.read_bytes()
    }
    assert leaking_files == {"predictions.csv", "predictions.parquet"}


@pytest.mark.parametrize("message", ["Rows overlap", "Rows overlap, as in the last run"])
def test_warning_redaction_is_independent_of_wording(message):
    warning = DataWarning(message, examples=("a", "b, as in c", "d", "secret"))
    assert warning.format_text(include_examples=False) == f"{message}."
    assert warning.format_text(include_examples=True) == f"{message}, as in 'a', 'b, as in c', 'd'."
    assert "secret" not in str(warning)
