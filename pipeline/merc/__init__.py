"""Multimodal emotion recognition in conversation recordings.

>>> import merc
>>> merc.load().predict("interview.mp4")
>>> features = merc.extract("corpus/manifest.csv", "features")
>>> merc.train(features, "runs", models=["match"])
>>> merc.evaluate("runs", "report")
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from merc.api.features import Features, extract, load_features
    from merc.api.prediction import Model, load
    from merc.api.training import evaluate, train
    from merc.corpora.reader import CorpusReader
    from merc.errors import UserError
    from merc.features.audio.extractor import SoundExtractor
    from merc.features.extractor import TextExtractor
    from merc.features.face.extractor import FaceExtractor
    from merc.models.interface import Dialogues, Output
    from merc.models.settings import Blueprint, ModelSettings

# These are imported lazily, so that training needs no media library and `merc --help` is fast.
_EXPORTS_BY_MODULE = {
    "api.features": ["Features", "extract", "load_features"],
    "api.prediction": ["Model", "load"],
    "api.training": ["evaluate", "train"],
    "corpora.reader": ["CorpusReader"],
    "errors": ["UserError"],
    "features.extractor": ["TextExtractor"],
    "features.face.extractor": ["FaceExtractor"],
    "features.audio.extractor": ["SoundExtractor"],
    "models.interface": ["Dialogues", "Output"],
    "models.settings": ["Blueprint", "ModelSettings"],
}
__all__ = [name for names in _EXPORTS_BY_MODULE.values() for name in names]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("merc-pipeline")
    for module, names in _EXPORTS_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"merc.{module}"), name)
    raise AttributeError(f"module 'merc' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
