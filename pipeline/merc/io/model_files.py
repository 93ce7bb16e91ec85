"""Selects the files of a pretrained model that its loader reads."""

import json
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

# The section of params.yaml that names the model. It determines the loader.
Section = Literal["text", "audio", "speech"]

MODEL_CONFIG_FILE = "config.json"
CTRANSLATE2_WEIGHTS_FILE = "model.bin"
CTRANSLATE2_FILES = (
    MODEL_CONFIG_FILE,
    CTRANSLATE2_WEIGHTS_FILE,
    "preprocessor_config.json",
    "tokenizer.json",
    "vocabulary.json",
    "vocabulary.txt",
)
# transformers loads the first that exists.
CHECKPOINTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors", "adapter_model.bin")
TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "vocab.txt", "merges.txt", "bpe.codes", "normalizer.json", "emoji.json"),
    *("entity_vocab.json", "word_shape.json", "word_pronunciation.json", "byte_maps.json"),
    *("spm.model", "spiece.model", "sentencepiece.model", "sentencepiece.bpe.model"),
    *("tokenizer.model", "tiktoken.model", "tekken.json"),
)
PREPROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
FILES_BY_SECTION: dict[Section, tuple[str, ...]] = {
    "text": TOKENIZER_FILES,
    "audio": PREPROCESSOR_FILES,
    "speech": (*TOKENIZER_FILES, *PREPROCESSOR_FILES, "generation_config.json"),
}
# Hashes that merc 0.4.0 stored cover every file that matches these.
LEGACY_PATTERNS = ("*.json", "*.txt", "*.model", "*.safetensors")
LEGACY_BINARY_PATTERNS = ("pytorch_model*.bin", CTRANSLATE2_WEIGHTS_FILE)


def list_filenames(directory: Path) -> list[str]:
    return sorted(path.name for path in directory.iterdir() if path.is_file())


def _read_json_object(path: Path) -> dict[str, Any]:
    """Read a JSON object. Return {} for a malformed file, which the model's loader reports."""
    try:
        content = json.loads(path.read_bytes())
    except ValueError:
        return {}
    return content if isinstance(content, dict) else {}


def _select_checkpoint(filenames: Collection[str], get_path: Callable[[str], Path]) -> set[str]:
    """Return the names of a checkpoint's files, with its shards, if all of them exist."""
    configured = _read_json_object(get_path(MODEL_CONFIG_FILE)).get("transformers_weights")
    candidates = (configured,) if configured else CHECKPOINTS
    for name in candidates:
        if name not in filenames:
            continue
        if not name.endswith(".index.json"):
            return {name}
        shards = set(_read_json_object(get_path(name)).get("weight_map", {}).values())
        return {name, *shards} if shards and shards.issubset(filenames) else set()
    return set()


def select_files(
    section: Section, filenames: Collection[str], get_path: Callable[[str], Path]
) -> list[str]:
    """Return the names that the loader reads, or [] if the config or the weights are missing.

    Args:
        section: The section whose `model` key names the model.
        filenames: The top-level files of a directory or a hub repository.
        get_path: Returns the local path of one of `filenames`.
    """
    if MODEL_CONFIG_FILE not in filenames:
        return []
    if section == "speech" and CTRANSLATE2_WEIGHTS_FILE in filenames:
        return sorted(name for name in CTRANSLATE2_FILES if name in filenames)
    checkpoint = _select_checkpoint(filenames, get_path)
    if not checkpoint:
        return []
    selected = {MODEL_CONFIG_FILE, *checkpoint, *ADAPTER_FILES, *FILES_BY_SECTION[section]}
    # Only BARTpho's tokenizer reads dict.txt. RoBERTa's is left over from fairseq.
    if "sentencepiece.bpe.model" in filenames and "tokenizer.json" not in filenames:
        selected.add("dict.txt")
    return sorted(selected.intersection(filenames))


def select_local_files(section: Section, directory: Path) -> list[str]:
    """Return the names of the files in `directory` that the loader reads."""
    return select_files(section, list_filenames(directory), directory.joinpath)


def select_legacy_files(filenames: Collection[str]) -> list[str]:
    """Return the names that merc 0.4.0 downloaded and hashed."""
    patterns: tuple[str, ...] = LEGACY_PATTERNS
    if not any(name.endswith(".safetensors") for name in filenames):
        patterns += LEGACY_BINARY_PATTERNS
    return [name for name in filenames if any(fnmatchcase(name, pattern) for pattern in patterns)]
