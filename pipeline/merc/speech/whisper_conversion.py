"""Converts a Whisper model from transformers' format to CTranslate2's, and caches the result."""

import shutil
from importlib.metadata import version
from pathlib import Path

from merc.errors import UserError, log
from merc.io.atomic import create_directory_atomically
from merc.io.digests import compute_digest
from merc.io.model_files import CTRANSLATE2_WEIGHTS_FILE
from merc.io.outputs import OutputDirectory, create_directory_lock
from merc.io.pretrained import PretrainedModel, suppress_transformers_logging


@suppress_transformers_logging()
def _convert_model(model_directory: Path, output_directory: Path) -> None:
    from ctranslate2.converters import TransformersConverter
    from transformers import WhisperProcessor

    try:
        processor = WhisperProcessor.from_pretrained(model_directory)
        converter = TransformersConverter(str(model_directory))
        converter.convert(str(output_directory), quantization="int8", force=True)
    except Exception as error:  # transformers, tokenizers and safetensors have no common class
        raise UserError(
            f"speech.model: {model_directory} is not a Whisper model: {error}"
        ) from error
    processor.feature_extractor.to_json_file(output_directory / "preprocessor_config.json")
    processor.tokenizer.backend_tokenizer.save(str(output_directory / "tokenizer.json"))


def ensure_ctranslate2_model(model: PretrainedModel, cache_directory: Path) -> Path:
    """Return a directory that has `model` in CTranslate2's format, and convert it if necessary."""
    if (model.directory / CTRANSLATE2_WEIGHTS_FILE).is_file():
        if not (model.directory / "tokenizer.json").is_file():
            raise UserError(f"speech.model: {model.directory} has no tokenizer.json.")
        return model.directory
    cache_key = compute_digest([model.content_hash, version("ctranslate2")])
    output_directory = cache_directory / "whisper" / cache_key
    with create_directory_lock(output_directory):
        if not OutputDirectory(output_directory, "convert").is_intact():
            log.info("Converting Whisper for CTranslate2, once")
            shutil.rmtree(output_directory, ignore_errors=True)
            with create_directory_atomically(output_directory) as temp_directory:
                _convert_model(model.directory, temp_directory)
                OutputDirectory(temp_directory, "convert").record_checksums()
    return output_directory
