"""The `speech` and `speakers` sections of the settings."""

from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, PositiveInt, model_validator

from merc.hardware import MachineSettings
from merc.io.pretrained import REVISION_HELP, validate_revision
from merc.settings import Settings, define_setting

NO_SPEAKER_MODEL = "none"


def _normalize_speaker_model(value: Any) -> Any:
    """Accept `off`, which YAML may parse as False, in place of `none`."""
    return NO_SPEAKER_MODEL if value in (False, "off") else value


class SpeechSettings(Settings):
    model: str = define_setting(
        "openai/whisper-small",
        "Hub name or directory of the Whisper model that transcribes recordings.",
    )
    revision: str | None = define_setting(None, REVISION_HELP)
    language: str | None = define_setting(
        None, "Language code of the speech, such as en; if unset, the language is detected."
    )
    force: bool = define_setting(
        False, "Whether to transcribe with Whisper even if a transcript exists."
    )
    any_language: bool = define_setting(
        False,
        "Whether a model with an English text encoder also predicts turns in other languages.",
    )
    tiers: list[str] = define_setting(
        [], "Names of the ELAN or Praat tiers to read; if empty, the speech tiers are detected."
    )

    @model_validator(mode="after")
    def _validate_revision(self) -> Self:
        validate_revision("speech", self.model, self.revision)
        return self


class SpeakerSettings(Settings):
    model: Annotated[str | None, BeforeValidator(_normalize_speaker_model)] = define_setting(
        None,
        "Speaker embedding network, as a file, as OWNER/REPOSITORY/FILE on the hub, or none to "
        "disable it; if unset, CAM++ is used.",
    )
    count: PositiveInt | None = define_setting(
        None, "Number of speakers in a recording; if unset, it is estimated.", le=100
    )
    names: dict[str, str] | None = define_setting(
        None, "Mapping from speaker labels to new names, such as {Speaker 2: Ann}."
    )


@dataclass(frozen=True)
class TranscriptionConfig:
    """The settings that transcription and diarization need."""

    speech: SpeechSettings
    speakers: SpeakerSettings
    machine: MachineSettings
