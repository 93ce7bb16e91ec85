"""The format of fine-tuned encoders: immutable directories that are named by their content hash."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from merc.artifacts.bundle import Bundle
from merc.artifacts.model_copies import copy_redacted_files, redact_json_file
from merc.errors import UserError, log
from merc.io.atomic import copy_files, create_directory_atomically
from merc.io.digests import FileMetadataCache, compute_digest
from merc.io.model_files import select_local_files
from merc.io.outputs import find_unused_path
from merc.io.pretrained import COMMIT_HASH
from merc.io.tables import StoredPathConverter, read_record, write_record

ENCODERS_DIRECTORY = "encoders"  # in an extract directory, a runs directory or an exported bundle
ENCODER_METADATA_FILE = "encoder.json"
BASE_REVISION_FILE = (
    "base_revision.txt"  # the base model's hub commit; not part of the content hash
)


@dataclass(frozen=True)
class Encoder:
    """The contents of encoder.json, which accompanies a transformers model or a peft adapter."""

    base: str  # the name of the pretrained model
    base_weights: str  # the content hash of the pretrained model
    settings: dict[str, Any]
    bfloat16: bool
    kept: dict[str, float]  # the metrics of the entry of `history` that was selected on dev
    history: list[dict[str, float]]

    @property
    def is_fully_tuned(self) -> bool:
        """Whether the encoder holds all weights, and not an adapter of the base model."""
        return self.settings["method"] == "full"

    def write(self, directory: Path) -> None:
        """Write encoder.json to `directory`."""
        write_record(directory / ENCODER_METADATA_FILE, asdict(self))

    @staticmethod
    def read(directory: Path) -> "Encoder":
        """Read the encoder.json in `directory`."""
        try:
            return Encoder(**read_record(directory / ENCODER_METADATA_FILE))
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"{directory} is not a fine-tuned encoder ({error}). Name a subdirectory of "
                f"{ENCODERS_DIRECTORY}/ in an extract directory."
            ) from None


def read_base_revision(encoder_directory: Path) -> str | None:
    """Return the hub commit of the encoder's base model.

    The result is None if the base model was a local directory, or merc 0.4.0 stored the encoder.
    """
    path = encoder_directory / BASE_REVISION_FILE
    if not path.is_file():
        return None
    revision = path.read_text("utf-8", "replace").strip()
    if not COMMIT_HASH.fullmatch(revision):
        raise UserError(f"{path} does not hold a commit hash. Restore the file, or delete it.")
    return revision


def list_encoder_files(encoder_directory: Path) -> list[Path]:
    """List the files that the encoder's content hash covers."""
    return [*encoder_directory.glob("*.json"), *encoder_directory.glob("*.safetensors")]


def compute_encoder_digest(encoder_directory: Path, cache_directory: Path) -> str:
    """Return the encoder's content hash as 16 hexadecimal digits."""
    with FileMetadataCache(cache_directory, "weights") as hashes:
        file_hashes = {
            file.name: hashes.get(file) for file in list_encoder_files(encoder_directory)
        }
    return compute_digest(file_hashes)[:16]


def get_encoder_directory(parent_directory: Path, name: str) -> Path:
    """Return the path of the encoder `name` in an extract directory, runs directory or bundle."""
    return parent_directory / ENCODERS_DIRECTORY / name


def list_encoder_candidates(
    name: str, bundle_directory: Path, features_directory: Path | None
) -> list[Path]:
    """List the paths at which a bundle's encoder `name` may be stored, in search order.

    They are in the bundle itself, in its runs directory, and in `features_directory`.
    """
    runs_directory = bundle_directory.resolve().parent.parent
    parent_directories = filter(None, (bundle_directory, runs_directory, features_directory))
    return [get_encoder_directory(directory, name) for directory in parent_directories]


def find_encoder(
    name: str,
    bundle_directory: Path,
    bundle: Bundle,
    configured_directory: Path | None,
    cache_directory: Path,
) -> Path:
    """Return the directory of the encoder of `bundle` whose content hash is `name`.

    `configured_directory`, the user's `text.encoder`, is tried last.

    Raises:
        UserError: If no candidate has that hash.
    """
    features_directory = None
    if bundle.features:
        path_converter = StoredPathConverter(bundle_directory)
        features_directory = Path(path_converter.to_absolute(bundle.features))
    candidates = list_encoder_candidates(name, bundle_directory, features_directory)
    for directory in filter(None, (*candidates, configured_directory)):
        if directory.is_dir() and compute_encoder_digest(directory, cache_directory) == name:
            return directory
    raise UserError(
        f"{bundle_directory} needs the fine-tuned encoder {name}, which is missing or changed in "
        f"{', '.join(str(directory.parent) for directory in candidates)}. Name its directory in "
        "text.encoder. To move a bundle, use `merc export`."
    )


def export_encoder(
    source: Path, output_directory: Path, base_weights: str, cache_directory: Path
) -> str:
    """Copy the encoder `source` into the bundle `output_directory`, without local paths.

    Args:
        source: The encoder's directory, which is not modified.
        output_directory: The exported bundle.
        base_weights: The content hash of the base model that the exported bundle loads.
        cache_directory: The machine's cache directory.

    Returns:
        The content hash of the copy, which is the name of its directory.
    """
    paths = [*list_encoder_files(source), *source.glob(BASE_REVISION_FILE)]
    filenames = {path.name for path in paths}
    if Encoder.read(source).is_fully_tuned:
        filenames.update(select_local_files("text", source))
    temp_directory = get_encoder_directory(output_directory, "unnamed")
    copy_redacted_files(source, filenames, temp_directory)
    redact_json_file(temp_directory / ENCODER_METADATA_FILE, base_weights=base_weights)
    name = compute_encoder_digest(temp_directory, cache_directory)
    temp_directory.rename(get_encoder_directory(output_directory, name))
    return name


def install_encoder(source: Path, output_directory: Path, cache_directory: Path) -> Path:
    """Copy the encoder `source` to `output_directory`/encoders/HASH, and return that path.

    An intact copy is reused, and a modified one is renamed first.
    """
    target = get_encoder_directory(
        output_directory, compute_encoder_digest(source, cache_directory)
    )
    if target.exists() and compute_encoder_digest(target, cache_directory) != target.name:
        backup_path = target.rename(find_unused_path(target))
        log.warning(f"{target} has changed, and is kept as {backup_path.name}.")
    if not target.exists():
        with create_directory_atomically(target) as temp_directory:
            filenames = [file.name for file in source.iterdir() if file.is_file()]
            copy_files(source, filenames, temp_directory)
    return target
