"""Define the keys that each command reads or verifies, and reject `--set` for any other key."""

from collections.abc import Collection

from merc.config.resolved import Params
from merc.errors import UserError
from merc.hardware import MachineSettings
from merc.settings import MODALITIES

MODEL_SECTIONS = "MODEL"  # stands for the section of any model
_EXTRACTION = ("data", *MODALITIES, "finetune")
_PRESETS = ("presets", "finetune_presets")
_TRAINING = (*_EXTRACTION, "train", "calibration", MODEL_SECTIONS)
_TRANSCRIPTION = ("speech", "speakers")
_CORPUS_ONLY = ("data.root", "data.max_unreadable_share")

# Maps each command to its included sections and keys, and the keys excluded from those sections.
SCOPES: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "check": ((*_EXTRACTION, *_PRESETS), ()),
    "extract": ((*_EXTRACTION, *_PRESETS), ()),
    "serve": ((*_EXTRACTION, *_PRESETS), ()),
    "import": (("data.task", "data.dev_share", "data.split_seed"), ()),
    "inspect": (("face",), ()),
    "train": ((*_TRAINING, *_PRESETS, "models"), (*_CORPUS_ONLY, "data.max_repeated_share")),
    "study": ((*_TRAINING, *_PRESETS, "run_studies", "studies"), _CORPUS_ONLY),
    "evaluate": ((*_TRAINING, "models", "evaluate"), (*_CORPUS_ONLY, "train.seeds")),
    "predict": (
        (
            *("data.modalities", "data.columns", "data.max_unreadable_share"),
            *(*MODALITIES, *_TRANSCRIPTION, MODEL_SECTIONS),
        ),
        (),
    ),
    "transcribe": (_TRANSCRIPTION, ("speech.any_language",)),
    "export": ((*MODALITIES, MODEL_SECTIONS), ()),
    "train-face": (("face_training",), ()),
}


def _is_in_scope(key: str, command: str, model_names: Collection[str]) -> bool:
    included, excluded = SCOPES[command]
    section = key.partition(".")[0]
    if section in model_names:
        section = MODEL_SECTIONS
    return key not in excluded and (key in included or section in included)


def list_commands_for_key(key: str, model_names: Collection[str]) -> list[str]:
    """Return the commands that accept `--set` for the dotted `key`."""
    return [command for command in SCOPES if _is_in_scope(key, command, model_names)]


def validate_overrides_in_scope(
    params: Params, command: str, model_names: Collection[str] | None = None
) -> None:
    """Reject an override that `merc COMMAND` would ignore.

    Args:
        params: The command's settings.
        command: A key of `SCOPES`.
        model_names: The models that the command runs. By default, it may run any.
    """
    for section, value in params.overrides.items():
        if section in MachineSettings.model_fields:
            continue
        keys = [section]
        if isinstance(value, dict):
            keys = [f"{section}.{key}" for key in sorted(params.list_overridden_keys(section))]
        for key in keys:
            if _is_in_scope(key, command, model_names or params.model_names):
                continue
            commands = list_commands_for_key(key, params.model_names)
            if command in commands:
                reason = f"{section} is not among the models {list(model_names or ())}"
            else:
                reason = f"it is for these commands: {', '.join(commands)}"
            raise UserError(f"--set {key} has no effect on `merc {command}`: {reason}.")
