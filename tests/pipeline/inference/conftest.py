import pytest

import merc
from merc.config.resolved import load_params
from tests.support.commands import call_cli
from tests.support.extraction import write_extract_directory, write_manifest


@pytest.fixture(scope="session")
def model(tmp_path_factory, tiny_roberta):
    """A small MLP that reads only text."""
    directory = tmp_path_factory.mktemp("model")
    rows = [
        {"dialogue": split, "text": f"{label} {split}", "label": label, "split": split}
        for split in ("train", "dev")
        for label in "xy"
    ]
    settings = [
        f"data.root={write_manifest(directory / 'm.csv', rows)}",
        f"text.model={tiny_roberta}",
    ]
    write_extract_directory(load_params(settings, None), directory / "features")
    call_cli(
        "train", directory / "features", "--out", directory / "runs", "--model=mlp", "--seeds=1"
    )
    return merc.load(directory / "runs", {"face.detector": "cascade"})


@pytest.fixture(scope="session")
def text_model(model):
    """`model`, without the voice and face measurements beside it."""
    return merc.load(model._predictor.bundle_directory, {"data.modalities": ["text"]})
