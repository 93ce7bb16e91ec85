"""Source hashes depend only on the syntax tree, on every Python version, and need a source file."""

import ast
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import merc
from merc.errors import UserError
from merc.io.digests import compute_digest
from merc.io.sources import compute_code_identity, find_source_files
from merc.io.tables import read_table, write_table
from merc.plugins import load_component_class
from tests.support.extraction import write_manifest

# ast.unparse quotes these f-strings differently in Python 3.12 and 3.14.
SOURCE = """
def describe[T](row: dict[str, T], width=8):
    return f"{row['name']:>{width}} said \\"{row['text']!r}\\"", f'{row["a"]}', 1e-9, b"\\xff", ...
"""
EXPECTED_HASH = "3183537ad1016347076baca5490e89728d3fee0cf82c2a3e222c2ee705f3e2b5"
PLUG_INS = """
from merc import TextExtractor
from merc.models.baselines.mlp.settings import MlpSettings

class Lengths(TextExtractor):
    def vector(self, text):
        return [len(text), text.count("a")]

class Small(MlpSettings):
    pass
"""


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda source: (tmp_path / "lab.py").write_text(source)
    sys.modules.pop("lab", None)


def test_plug_in_hash_is_the_same_on_every_python_version(write_module):
    write_module(SOURCE)
    assert compute_code_identity(["lab"])["plug_in"] == EXPECTED_HASH


@pytest.mark.parametrize(("old", "new", "is_same"), [
    ("width=8):", "width=8):  # a comment", True),
    ("width=8):", 'width=8):\n    """A docstring."""', True),
    ("row['name']", 'row["name"]', True),
    ("width=8", "width=0", False),
    ("width=8", "width=8.0", False),
    ("width=8", "width='8'", False),
    ("!r", "", False),
    (", ...", ", ''", False),
])  # fmt: skip
def test_plug_in_hash_changes_with_behaviour_only(write_module, old, new, is_same):
    write_module(SOURCE)
    original_hash = compute_code_identity(["lab"])["plug_in"]
    write_module(SOURCE.replace(old, new))
    assert (compute_code_identity(["lab"])["plug_in"] == original_hash) == is_same


def test_merc_source_hash_ignores_comments_and_docstrings(tmp_path):
    # merc's own hashes are memoized per process, so each version is hashed in a subprocess.
    package = tmp_path / "merc"
    for path in find_source_files(["merc.io.sources"]).values():
        target = package / path.relative_to(Path(merc.__file__).parent)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)
    (package / "__init__.py").touch()
    (package / "entry.py").write_text("from merc import scaling")
    script = (
        "from merc.io.sources import compute_code_identity as hash; print(hash(['merc.entry']))"
    )

    def hash_with_import(source):
        (package / "scaling.py").write_text(source)
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)

    original_hash = hash_with_import("def scale(x):\n    return 2 * x\n")
    documented_source = (
        '"""Scaling."""\ndef scale(x):\n    """Double x."""\n    return 2*x  # exact'
    )
    assert hash_with_import(documented_source) == original_hash
    assert hash_with_import("def scale(x):\n    return 3 * x\n") != original_hash


@pytest.mark.parametrize("source", [
    "class A:\n async def f():\n  with a:\n   import helper",
    "for a in b: pass\nelse: import helper",
    "try: pass\nexcept A: import helper",
    "try: pass\nfinally: from helper import a",
    "match a:\n case 1: import helper",
])  # fmt: skip
def test_imports_in_nested_blocks_are_followed(write_module, tmp_path, source):
    write_module(source)
    (tmp_path / "helper.py").touch()
    assert set(find_source_files(["lab"])) == {"lab", "helper"}


@pytest.mark.parametrize("arguments", [
    {"modules": ["merc.training.renamed"]},
    {"modules": ["renamed_package.module"]},
    {"modules": ["merc.training.runs"], "module_prefixes": ("merc.training", "merc.renamed")},
])  # fmt: skip
def test_module_name_without_a_source_file_is_rejected(arguments):
    with pytest.raises(UserError, match=r"No module named '.*renamed"):
        compute_code_identity(**arguments)


def test_network_name_without_a_source_file_is_rejected(write_module):
    write_module(PLUG_INS.replace("pass", "network = 'misspelled:Network'"))
    with pytest.raises(UserError, match="No module named 'misspelled'"):
        load_component_class("model", "lab:Small").get_code_identity()


def test_plug_in_hashes_stored_by_version_0_4_0_still_match(write_module, tmp_path, params):
    write_module(PLUG_INS)
    rows = [{"dialogue": n // 2, "text": "ab"[n % 2] * n + "c", "label": n % 2} for n in range(40)]
    settings = params(
        "text.extractor=lab:Lengths", "small.model=lab:Small", "data.modalities=[text]"
    )
    features = merc.extract(write_manifest("corpus/m.csv", rows), "features", settings=settings)
    old_features = shutil.copytree(features, "old_features")
    (bundle,) = merc.train(
        old_features,
        "runs",
        models="small",
        seeds=1,
        settings=settings.merge_values(["train.epochs=1"]),
    )
    expected = merc.load(bundle, settings).predict(["aac", "bbbc"])

    released_hash = compute_digest({"lab": compute_digest(ast.unparse(ast.parse(PLUG_INS)))})
    stored = json.loads((bundle / "bundle.json").read_text())
    stored["code"]["plug_in"] = stored["extractors"]["text"]["source"] = released_hash
    (bundle / "bundle.json").write_text(json.dumps(stored))
    table, header = read_table(tmp_path / "old_features/text.parquet")
    header["extractor"]["source"] = released_hash
    write_table(tmp_path / "old_features/text.parquet", table, header)

    assert merc.load(bundle, settings).predict(["aac", "bbbc"]).equals(expected)
    old_metrics = merc.evaluate(bundle, "report", settings=settings)
    assert merc.evaluate(bundle, "report", features=features, settings=settings) == old_metrics
    write_module(PLUG_INS.replace('"a"', '"b"'))
    with pytest.raises(UserError, match="has changed since"):
        merc.load(bundle, settings)
