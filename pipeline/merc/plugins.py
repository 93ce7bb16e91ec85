"""Finds a model, an extractor or a corpus reader, by its built-in name or its import string."""

import importlib
import pkgutil
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from merc.errors import UserError
from merc.io.sources import find_source_files, hash_plug_in_files

# Import strings, so that a stage imports only what it uses. Each kind's first is its default.
BUILT_IN_COMPONENTS = {
    "model": {
        "dmhg_leds": "merc.models.dmhg_leds.settings:DmhgLedsSettings",
        "match": "merc.models.match.settings:MatchSettings",
        "mlp": "merc.models.baselines.mlp.settings:MlpSettings",
        "late_fusion": "merc.models.baselines.late_fusion:LateFusion",
        "mm_dfn": "merc.models.baselines.mm_dfn.settings:MmDfnSettings",
        "m3net": "merc.models.baselines.m3net.settings:M3NetSettings",
        "dialogue_rnn": "merc.models.baselines.dialogue_rnn:DialogueRnn",
        "dialogue_gcn": "merc.models.baselines.dialogue_gcn:DialogueGcn",
        "dialogue_crn": "merc.models.baselines.dialogue_crn:DialogueCrn",
        "mmgcn": "merc.models.baselines.mmgcn:Mmgcn",
    },
    "corpus": {
        "demo": "merc.corpora.reader:Manifest",
        "custom": "merc.corpora.reader:Manifest",
        "meld": "merc.corpora.meld:Meld",
        "iemocap": "merc.corpora.iemocap:Iemocap",
        "mosei": "merc.corpora.mosei:Mosei",
    },
    "text": {
        "transformer": "merc.features.text.transformer:Transformer",
        "table": "merc.features.table:TextTable",
    },
    "audio": {
        "is10": "merc.features.audio.opensmile_extractor:Is10",
        "egemaps": "merc.features.audio.opensmile_extractor:Egemaps",
        "prosody": "merc.features.audio.prosody:Prosody",
        "encoder": "merc.features.audio.speech_encoder.encoder:SpeechEncoder",
        "table": "merc.features.table:AudioTable",
    },
    "face": {
        "densenet": "merc.features.face.densenet:DenseNet",
        "table": "merc.features.table:FaceTable",
    },
}
BASE_CLASSES = {
    "model": "merc.models.settings:ModelSettings",
    "corpus": "merc.corpora.reader:CorpusReader",
    "text": "merc.features.extractor:TextExtractor",
    "audio": "merc.features.audio.extractor:SoundExtractor",
    "face": "merc.features.face.extractor:FaceExtractor",
}


def _import_current_version(module_name: str) -> ModuleType:
    """Import a plug-in module, and reload it and its imports if their source has changed.

    A notebook may have imported an older version, whose results would be cached under the new hash.
    """
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # last, so that no file there shadows a library
    importlib.invalidate_caches()
    hashes = hash_plug_in_files(find_source_files([module_name]))
    if getattr(sys.modules.get(module_name), "__source_hashes__", None) != hashes:
        for stale_name in hashes:
            sys.modules.pop(stale_name, None)
    module = importlib.import_module(module_name)
    vars(module)["__source_hashes__"] = hashes
    return module


def load_component_class(kind: str, name: str | None = None) -> Any:
    """Import and return a component class.

    Importing runs code, so `name` must come from the user, and never from a stored file.

    Args:
        kind: "model", "corpus", or a modality.
        name: A built-in name, or the import string MODULE:CLASS. None selects the default.
    """
    built_in_classes = BUILT_IN_COMPONENTS[kind]
    name = name or next(iter(built_in_classes))
    if name in built_in_classes:
        return pkgutil.resolve_name(built_in_classes[name])

    module_name, _, class_name = name.partition(":")
    is_dotted_name = all(part.isidentifier() for part in module_name.split("."))
    if not class_name or not is_dotted_name or module_name == "__main__":
        raise UserError(
            f"Unknown {kind} {name!r}. Choose from: {', '.join(built_in_classes)}. Or name a class "
            "in a file of your own: my_file:MyClass, for my_file.py."
        )
    try:
        component_class = getattr(_import_current_version(module_name), class_name, None)
    except (ImportError, SyntaxError) as error:
        raise UserError(f"The {kind} {name} cannot be imported in {Path.cwd()}: {error}.") from None
    base_class = pkgutil.resolve_name(BASE_CLASSES[kind])
    if not (isinstance(component_class, type) and issubclass(component_class, base_class)):
        path = sys.modules[module_name].__file__
        raise UserError(
            f"{path} has no class {class_name} that extends merc.{base_class.__name__}."
        )
    return component_class
