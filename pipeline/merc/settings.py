"""The base class and the types that all sections of params.yaml share."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, field_validator

Modality = Literal["text", "audio", "face"]
MODALITIES: tuple[Modality, ...] = get_args(Modality)
Split = Literal["train", "dev", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)
HELD_OUT_SPLITS: tuple[Split, ...] = ("dev", "test")
# For each held-out split, the splits that a model has used by the time it is scored on that split.
PRECEDING_SPLITS: dict[str | None, tuple[Split, ...]] = {
    "dev": ("train",),
    "test": ("train", "dev"),
}

Seconds = float
UnitFraction = Annotated[float, Field(ge=0, le=1)]


def define_setting(default: Any, description: str = "", **constraints: Any) -> Any:
    """Define a settings field.

    Args:
        default: The value that applies unless params.yaml or a preset sets one.
        description: The help text, which `merc settings` and params.yaml show.
        **constraints: Validation arguments of `pydantic.Field`, such as `ge`.
    """
    return Field(default, description=description, **constraints)


def resolve_workspace_path(path: Path) -> Path:
    """Expand `~` in `path`, and fall back to DVC's workspace if the path exists only there.

    A temporary DVC experiment runs in a copy of the workspace that lacks git-ignored files.
    """
    path = path.expanduser()
    workspace_path = os.environ.get("DVC_ROOT", "") / path
    if not path.exists() and workspace_path.exists():
        return workspace_path
    return path


class Settings(BaseModel):
    """One section of params.yaml: each field is a key, with its default."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True, defer_build=True
    )

    @field_validator("*")
    @classmethod
    def _resolve_path_field(cls, value: Any) -> Any:
        return resolve_workspace_path(value) if isinstance(value, Path) else value

    def copy_with(self, **changes: Any) -> Self:
        """Return a copy with `changes` applied.

        Unlike `model_copy`, this validates the new values and discards cached properties.
        """
        explicit_values = {name: getattr(self, name) for name in self.model_fields_set}
        return type(self)(**(explicit_values | changes))
