"""Loads a CTranslate2 Whisper, and derives from its weights what its config files lack."""

import json
import os
import struct
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from faster_whisper import WhisperModel
from faster_whisper.feature_extractor import FeatureExtractor
from faster_whisper.tokenizer import _LANGUAGE_CODES
from tokenizers import Tokenizer

from merc.errors import UserError
from merc.io.model_files import CTRANSLATE2_WEIGHTS_FILE, MODEL_CONFIG_FILE, select_local_files

FIRST_TYPED_FORMAT_VERSION = 4  # of model.bin; every Whisper model is later
ENGLISH_ONLY_END_OF_TEXT_ID = 50256  # such a tokenizer has language tokens, which are untrained


@dataclass(frozen=True)
class DecoderShape:
    layer_count: int
    head_count: int


def _read_integer(file: IO[bytes], format_code: str) -> int:
    return struct.unpack(format_code, file.read(struct.calcsize(format_code)))[0]


def _read_string(file: IO[bytes]) -> str:
    return file.read(_read_integer(file, "<H")).decode().rstrip("\0")


def _read_decoder_shape(weights_path: Path) -> DecoderShape:
    """Read the variable headers of model.bin, since CTranslate2 exposes neither number."""
    layer_names = set()
    head_count = 0
    with weights_path.open("rb") as file:
        version = _read_integer(file, "<I")
        if version < FIRST_TYPED_FORMAT_VERSION or _read_string(file) != "WhisperSpec":
            raise ValueError(f"{weights_path.name} is not a Whisper model")
        _read_integer(file, "<I")  # the specification's revision
        for _ in range(_read_integer(file, "<I")):
            name = _read_string(file)
            rank = _read_integer(file, "<B")
            file.seek(4 * rank + 1, os.SEEK_CUR)  # the shape and the data type
            byte_count = _read_integer(file, "<I")
            if name == "decoder/num_heads":
                head_count = int.from_bytes(file.read(byte_count), "little")
                continue
            file.seek(byte_count, os.SEEK_CUR)
            if name.startswith("decoder/layer_") and not name.startswith("decoder/layer_norm"):
                layer_names.add(name.split("/")[1])
    return DecoderShape(len(layer_names), head_count)


def _compute_config_overrides(directory: Path, config: dict[str, Any]) -> dict[str, Any]:
    """Return values for the keys of `config` that are missing or do not fit the weights."""
    overrides: dict[str, Any] = {}
    shape = _read_decoder_shape(directory / CTRANSLATE2_WEIGHTS_FILE)
    heads = config.get("alignment_heads")
    # A distilled model often keeps its teacher's heads. OpenAI's default is the upper half.
    if not heads or any(
        layer >= shape.layer_count or head >= shape.head_count for layer, head in heads
    ):
        layers = range(shape.layer_count // 2, shape.layer_count)
        overrides["alignment_heads"] = [
            [layer, head] for layer in layers for head in range(shape.head_count)
        ]
    # The converter takes these from generation_config.json.
    if config.get("suppress_ids") is None:
        overrides["suppress_ids"] = []  # each call to `generate` passes the token ids
    tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
    end_of_text_id = tokenizer.token_to_id("<|endoftext|>")
    if not config.get("lang_ids") and end_of_text_id != ENGLISH_ONLY_END_OF_TEXT_ID:
        token_ids = (tokenizer.token_to_id(f"<|{code}|>") for code in _LANGUAGE_CODES)
        overrides["lang_ids"] = sorted(filter(None, token_ids))
    if not config.get("suppress_ids_begin"):
        space_ids = tokenizer.encode(" ", add_special_tokens=False).ids
        overrides["suppress_ids_begin"] = [*space_ids, end_of_text_id]
    return overrides


def _open_model(directory: Path, **options: Any) -> WhisperModel:
    config = json.loads((directory / MODEL_CONFIG_FILE).read_bytes())
    overrides = _compute_config_overrides(directory, config)
    if not overrides:
        return WhisperModel(str(directory), **options)
    # The directory may be the user's, so the corrected config exists in memory only.
    files: dict[str, Any] = {MODEL_CONFIG_FILE: json.dumps(config | overrides).encode()}
    with ExitStack() as stack:
        for name in set(select_local_files("speech", directory)) - {MODEL_CONFIG_FILE}:
            path = directory / name
            is_weights = name == CTRANSLATE2_WEIGHTS_FILE
            files[name] = stack.enter_context(path.open("rb")) if is_weights else path.read_bytes()
        return WhisperModel(str(directory), files=files, **options)


def load_whisper(
    directory: Path, device: str, thread_count: int, worker_count: int
) -> WhisperModel:
    """Load the model in int8, with `thread_count` threads for each of `worker_count` workers."""
    try:
        model = _open_model(
            directory,
            device=device,
            compute_type="int8",
            cpu_threads=thread_count,
            num_workers=worker_count,
        )
    except MemoryError:
        raise
    except Exception as error:  # CTranslate2, tokenizers and struct have no common exception class
        raise UserError(
            f"speech.model: {directory} does not run on the {device}: {error}"
        ) from error
    # transformers substitutes an empty vocabulary for missing files.
    if not model.hf_tokenizer.encode("a", add_special_tokens=False).ids:
        raise UserError("speech.model has no tokenizer vocabulary. Add its tokenizer.json.")
    # Without a preprocessor_config.json, faster-whisper assumes 80 mel bands.
    options = model.feat_kwargs | {"feature_size": model.model.n_mels}
    model.feature_extractor = FeatureExtractor(**options)
    return model


def list_languages(model: WhisperModel) -> list[str]:
    """Return the codes that have a token. `supported_languages` lists the newest model's."""
    if not model.model.is_multilingual:
        return ["en"]
    codes = model.supported_languages
    return [code for code in codes if model.hf_tokenizer.token_to_id(f"<|{code}|>") is not None]
