"""Training needs only the packages that the manual lists for a machine with copied features."""

import re
from importlib.metadata import PackageNotFoundError, packages_distributions, requires

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from merc.plugins import BUILT_IN_COMPONENTS
from tests.support.commands import run_process
from tests.support.media import REPOSITORY_ROOT

SCRIPT = """
import runpy, sys
from importlib.machinery import PathFinder

blocked = sys.argv.pop(1).split(",")

class BareFinder(PathFinder):
    @classmethod
    def find_spec(cls, name, *arguments):
        return None if name in blocked else super().find_spec(name, *arguments)

sys.meta_path[sys.meta_path.index(PathFinder)] = BareFinder
runpy.run_module("merc.training", run_name="__main__")
"""


def list_required_distributions(names):
    pending = list(names)
    required = set()
    while pending:
        name = canonicalize_name(pending.pop())
        if name not in required:
            required.add(name)
            try:
                requirements = map(Requirement, requires(name) or [])
            except PackageNotFoundError:
                continue
            pending += [
                requirement.name
                for requirement in requirements
                if not requirement.marker or requirement.marker.evaluate()
            ]
    return required


def test_every_model_trains_with_only_the_documented_packages(features, tmp_path):
    manual = (REPOSITORY_ROOT / "docs/running.md").read_text()
    documented = re.search(r"^pip install (torch .*)$", manual, re.MULTILINE)[1].split()
    allowed = list_required_distributions(documented) | {"merc-pipeline"}
    blocked = [
        module
        for module, distributions in packages_distributions().items()
        if not allowed & set(map(canonicalize_name, distributions))
    ]
    assert {"tqdm", "av", "pandas", "torch_geometric", "opensmile", "prefect"} <= set(blocked)
    assert {"dvc", "cv2", "transformers", "matplotlib", "tabulate"} <= set(blocked)
    arguments = [features, "--out", tmp_path, "--seeds=1", "--set=train.epochs=1"]
    arguments += [f"--model={name}" for name in BUILT_IN_COMPONENTS["model"]]
    run_process("python", "-c", SCRIPT, ",".join(blocked), *arguments)
    trained = {path.parts[-3] for path in tmp_path.glob("*/seed-0/weights.safetensors")}
    assert trained == set(BUILT_IN_COMPONENTS["model"])
