"""Resolve each section's typed settings from the user's values, the presets and the defaults."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from merc.artifacts.features import (
    list_folds,
    read_manifest_metadata,
    read_text_extractor_metadata,
)
from merc.config.trees import (
    SettingsOverrides,
    Tree,
    create_unknown_key_error,
    merge_overrides,
    parse_settings,
    read_yaml_tree,
)
from merc.corpora.reader import CorpusReader
from merc.errors import UserError
from merc.evaluation.settings import EvaluateSettings
from merc.extraction.corpus import Extraction
from merc.features.extractor import Extractor
from merc.hardware import MachineSettings
from merc.models.settings import CalibrationSettings, ClassifierSettings
from merc.plugins import BUILT_IN_COMPONENTS, load_component_class
from merc.settings import MODALITIES, Modality, Settings, define_setting
from merc.speech.settings import SpeakerSettings, SpeechSettings, TranscriptionConfig
from merc.training.config import TrainingConfig
from merc.training.settings import (
    MODEL_OVERRIDE_KEYS,
    FaceTrainingSettings,
    FinetuneSettings,
    TrainSettings,
)

WORKSPACE_PARAMS_PATH = Path("params.yaml")
BUILT_IN_PARAMS = read_yaml_tree(
    Path(__file__).with_name("presets.yaml")
)  # the built-in presets and studies
SECTION_CLASSES: dict[str, type[Settings]] = {
    "train": TrainSettings,
    "evaluate": EvaluateSettings,
    "speech": SpeechSettings,
    "speakers": SpeakerSettings,
    "finetune": FinetuneSettings,
    "calibration": CalibrationSettings,
    "face_training": FaceTrainingSettings,
}


class SelectionSettings(Settings):
    """Select the models and the studies to run."""

    models: list[str] = define_setting(
        ["dmhg_leds", "match", "mlp"],
        "Models to train and evaluate, each named after its section.",
        min_length=1,
    )
    run_studies: Literal["all"] | list[str] = define_setting(
        [], "Names of the studies to run, or all."
    )


FIXED_SECTIONS = ["data", *MODALITIES, *SECTION_CLASSES]  # all but the models' sections
TOP_LEVEL_KEYS = [*SelectionSettings.model_fields, *MachineSettings.model_fields]


@dataclass(frozen=True)
class Params:
    """Hold the user's settings, and resolve and validate each section on demand.

    A user's value takes precedence over a preset's, and a preset's over the default.

    Attributes:
        tree: The user's values, from the file and the overrides.
        origin: The prefix of error messages, such as the file's path.
        preset: The name of a corpus preset that replaces `data.corpus`.
        encoder_preset: The fine-tuning preset of the encoder that produced the features.
        overrides: The part of `tree` that comes from `--set` or a `settings` argument.
    """

    tree: Tree
    origin: str = "Bad parameter"
    preset: str | None = None
    encoder_preset: str | None = None
    overrides: Tree = field(default_factory=dict)

    def __post_init__(self) -> None:
        sections = [*FIXED_SECTIONS, *self.model_names]
        self._validate_keys([*sections, *TOP_LEVEL_KEYS, *BUILT_IN_PARAMS])
        for name in self.get_user_section("presets"):
            self._validate_keys(sections, "presets", name)
        for name in self.get_user_section("finetune_presets"):
            self._validate_keys([*sections, "corpus"], "finetune_presets", name)

    def _validate_keys(self, valid_keys: list[str], *key_path: str) -> None:
        """Reject any key of the user's section at `key_path` that is not in `valid_keys`."""
        for name in self.get_user_section(*key_path):
            if name not in valid_keys:
                raise create_unknown_key_error([*key_path, name], valid_keys, self.origin)

    def get_user_section(self, *key_path: str) -> Tree:
        """Return the user's section at `key_path`, which is empty if it is missing or null."""
        section = self.tree
        for depth, name in enumerate(key_path, 1):
            subsection = section.get(name)
            if subsection is None:
                return {}
            if not isinstance(subsection, dict):
                dotted_key = ".".join(key_path[:depth])
                raise UserError(
                    f"{self.origin}: {dotted_key} must hold `key: value` pairs, but is "
                    f"{subsection!r}."
                )
            section = subsection
        return section

    def merge_values(self, values: SettingsOverrides) -> "Params":
        """Return a copy with `values` merged into `tree`. `overrides` is unchanged."""
        return replace(self, tree=merge_overrides(self.tree, values))

    def list_overridden_keys(self, section: str) -> set[str]:
        """Return the keys of `section` that `--set` or a `settings` argument gave a value."""
        values = self.overrides.get(section) or {}
        return {key for key, value in values.items() if value is not None}

    def list_user_keys(self, section: str) -> set[str]:
        """Return the keys of `section` that the user set, directly or in the corpus's preset."""
        sources = [
            self.get_user_section("presets", self.corpus, section),
            self.get_user_section(section),
        ]
        return {key for values in sources for key, value in values.items() if value is not None}

    @property
    def corpus(self) -> str:
        """Return the name of the corpus whose preset applies."""
        name = (
            self.get_user_section("data").get("corpus")
            or CorpusReader.model_fields["corpus"].default
        )
        return self.preset or str(name)

    def _get_built_in_preset(self, group: str, name: str) -> Tree:
        """Return a preset of `group`, which is "presets" or "finetune_presets".

        A user-defined corpus or a plug-in reader gets the built-in `custom` preset.
        """
        built_in_presets = BUILT_IN_PARAMS[group]
        available_names = list(built_in_presets | self.get_user_section(group))
        is_plug_in = ":" in name
        if name not in available_names and not is_plug_in:
            selector_key = "data.corpus" if group == "presets" else "finetune.preset"
            raise UserError(
                f"{selector_key} is {name!r}. Choose from: {', '.join(available_names)}. "
                f"Or add {group}.{name} to params.yaml."
            )
        return built_in_presets.get(name, built_in_presets.get("custom", {}))

    def _list_active_presets(self, section: str) -> list[tuple[str, str]]:
        """Return the group and name of each preset for `section`, in increasing precedence."""
        presets = [("presets", self.corpus)]
        if section == "finetune":
            default_name = FinetuneSettings.model_fields["preset"].default
            name = str(self.get_user_section(section).get("preset") or default_name)
            presets.append(("finetune_presets", name))
        elif self.encoder_preset:
            key_path = ("finetune_presets", self.encoder_preset)
            preset = self._get_built_in_preset(*key_path) | self.get_user_section(*key_path)
            if preset.get("corpus") == self.corpus:  # its hyperparameters are tuned for one corpus
                presets.append(key_path)
        return presets

    def merge_with_presets(self, section: str, implementation: str | None = None) -> Tree:
        """Return the user's values of `section` merged over the presets', without the defaults.

        Args:
            section: The section's name.
            implementation: For a model's section, the model whose built-in presets apply.
        """
        preset_values: Tree = {}
        for group, name in self._list_active_presets(section):
            built_in_preset = self._get_built_in_preset(group, name)
            if implementation:
                preset_values |= built_in_preset.get("model_defaults", {})
            preset_values |= built_in_preset.get(implementation or section, {})
            preset_values |= self.get_user_section(group, name, section)
        user_values = self.get_user_section(section)
        non_null_values = {key: value for key, value in user_values.items() if value is not None}
        # A user's null remains only where no preset sets the key.
        return user_values | preset_values | non_null_values

    def parse_section[S: Settings](self, name: str, settings_class: type[S]) -> S:
        """Return the section `name`, with its presets, as an instance of `settings_class`."""
        return parse_settings(settings_class, self.merge_with_presets(name), name, self.origin)

    def _parse_top_level[S: Settings](self, settings_class: type[S]) -> S:
        values = {name: self.tree.get(name) for name in settings_class.model_fields}
        return parse_settings(settings_class, values, "", self.origin)

    @cached_property
    def machine(self) -> MachineSettings:
        return self._parse_top_level(MachineSettings)

    @cached_property
    def selection(self) -> SelectionSettings:
        return self._parse_top_level(SelectionSettings)

    @cached_property
    def data(self) -> CorpusReader:
        """Return the corpus reader that the `data` section configures."""
        has_reader = self.corpus in BUILT_IN_COMPONENTS["corpus"] or ":" in self.corpus
        reader_class = load_component_class("corpus", self.corpus if has_reader else "custom")
        values = self.merge_with_presets("data")
        modalities = parse_settings(reader_class, values, "data", self.origin).modalities
        table_modalities = [
            modality
            for modality in modalities
            if self.merge_with_presets(modality).get("extractor") == "table"
        ]
        values["tabled"] = table_modalities
        return parse_settings(reader_class, values, "data", self.origin)

    def resolve_extractor(self, modality: Modality) -> Extractor:
        """Return the extractor that the section `modality` selects and configures.

        The section has the keys of all built-in extractors.

        Raises:
            UserError: If the user set a key that only another extractor has.
        """
        values = self.merge_with_presets(modality) | {"cache": self.machine.cache}
        name = str(values.pop("extractor", None) or "")
        extractor_class = load_component_class(modality, name)
        for other_name in BUILT_IN_COMPONENTS[modality]:
            other_fields = load_component_class(modality, other_name).model_fields
            for unused_key in other_fields.keys() - extractor_class.model_fields.keys():
                value = values.pop(unused_key, None)
                # An upgraded params.yaml states the defaults of the default extractor explicitly.
                is_default = bool(name) and value == other_fields[unused_key].default
                if unused_key in self.list_user_keys(modality) and not is_default:
                    raise UserError(
                        f"{self.origin}: {modality}.{unused_key} is set, which needs "
                        f"{modality}.extractor={other_name}."
                    )
        return parse_settings(extractor_class, values, modality, self.origin)

    def _validate_finetune_is_unset(self) -> None:
        keys = self.list_user_keys("finetune")
        if keys:
            raise UserError(
                f"{self.origin}: finetune.{min(keys)} is set, which needs text.finetune=true. To "
                "keep that section for later, set text.finetune=false."
            )

    @cached_property
    def extraction(self) -> Extraction:
        """Return the feature extraction for the corpus, with one extractor per modality."""
        extractors = {
            modality: self.resolve_extractor(modality)
            for modality in MODALITIES
            if modality in self.data.modalities
        }
        finetune = self.parse_section("finetune", FinetuneSettings)
        user_keys = {modality: self.list_user_keys(modality) for modality in extractors}
        if "text" in extractors and not user_keys["text"] & {"finetune", "encoder"}:
            self._validate_finetune_is_unset()
        face_detector = getattr(extractors.get("face"), "detector", None)
        if face_detector == "cascade" and "detector_path" in user_keys["face"]:
            raise UserError(
                f"{self.origin}: face.detector_path is set, which needs face.detector=yunet."
            )
        return Extraction(self.data, extractors, finetune, self.machine, user_keys)

    @property
    def transcription_config(self) -> TranscriptionConfig:
        """Return the configuration of speech recognition and speaker diarization."""
        return TranscriptionConfig(
            self.resolve_section("speech"), self.resolve_section("speakers"), self.machine
        )

    @property
    def model_names(self) -> list[str]:
        """Return the built-in models, followed by the user's sections that have a `model` key."""
        user_model_names = [
            name
            for name, section in self.tree.items()
            if isinstance(section, dict) and "model" in section and name not in FIXED_SECTIONS
        ]
        return list(dict.fromkeys([*BUILT_IN_COMPONENTS["model"], *user_model_names]))

    def find_model_class(self, name: str) -> type[ClassifierSettings]:
        """Return the settings class of the model section `name`, importing it if necessary."""
        if name not in self.model_names or not re.fullmatch(r"[\w-]+", name):
            raise UserError(
                f"Unknown model {name!r}. Choose from: {', '.join(self.model_names)}. A plug-in "
                "needs a section whose name has only letters, digits, _ and -, as in "
                "`mine: {model: my_file:MyClass}`."
            )
        return load_component_class("model", str(self.get_user_section(name).get("model") or name))

    @property
    def model_plug_ins(self) -> list[type[ClassifierSettings]]:
        """Return the classes that the user's `model` keys name, which bundles may use."""
        return [
            self.find_model_class(name)
            for name in self.model_names
            if self.get_user_section(name).get("model")
        ]

    def resolve_training_config(self, name: str) -> TrainingConfig:
        """Return the training configuration of the model section `name`."""
        model_class = self.find_model_class(name)
        train = self.parse_section("train", TrainSettings)
        implementation = (
            model_class.get_plug_in_name() or self.get_user_section(name).get("model") or name
        )
        values = self.merge_with_presets(name, implementation)
        values["model"] = None  # it selects the class, and is not one of its fields
        overridden_keys = model_class.model_fields.keys() & MODEL_OVERRIDE_KEYS
        values |= train.model_dump(include=overridden_keys, exclude_none=True)
        model = parse_settings(model_class, values, name, self.origin)
        calibration = self.parse_section("calibration", CalibrationSettings)
        return TrainingConfig(
            name=name,
            implementation=implementation,
            model=model,
            calibration=calibration if model.needs_calibration_settings else None,
            train=train,
            requires_all_modalities=self.get_user_section("train").get("modalities") is not None,
        )

    def apply_feature_presets(self, directory: Path) -> "Params":
        """Return a copy with the presets of an extract directory's corpus and text encoder."""
        corpus = read_manifest_metadata(directory).corpus
        fold_count = self.get_user_section("data").get("folds")
        if fold_count and fold_count != list_folds(directory)[-1]:
            raise UserError(
                f"data.folds is {fold_count}, and {directory} was not extracted with that value. "
                f"To create the folds, run: merc extract {directory} --out NEW "
                f"--set data.folds={fold_count}"
            )
        encoder_preset = read_text_extractor_metadata(directory)[0].get("preset")
        available_presets = BUILT_IN_PARAMS["finetune_presets"] | self.get_user_section(
            "finetune_presets"
        )
        if encoder_preset not in available_presets:
            encoder_preset = None
        return replace(self, preset=corpus, encoder_preset=encoder_preset)

    def resolve_section(self, name: str) -> Any:
        """Return the typed settings of the section `name`, which may be any section."""
        if name in MODALITIES:
            return self.resolve_extractor(name)
        if name in SECTION_CLASSES:
            return self.parse_section(name, SECTION_CLASSES[name])
        if name == "data":
            return self.data
        return self.resolve_training_config(name).model

    @property
    def active_sections(self) -> list[str]:
        """Return the fixed sections and those of the selected or configured models.

        Other models are omitted, because resolving some of them imports torch.
        """
        selected_models = self.selection.models
        model_names = [
            name
            for name in self.model_names
            if name in selected_models or any(self.get_user_section(name).values())
        ]
        return [*FIXED_SECTIONS, *model_names]

    def validate_sections(self, names: Collection[str]) -> "Params":
        """Validate the sections and top-level keys in `names`, and return `self`.

        Any other section is validated when it is first resolved.
        """
        if set(TOP_LEVEL_KEYS) & set(names):
            self._parse_top_level(MachineSettings)
            self._parse_top_level(SelectionSettings)
        for name in (*FIXED_SECTIONS, *self.model_names):
            if name in names:
                self.resolve_section(name)
        return self


def load_params(
    overrides: SettingsOverrides = (), file: Path | None = WORKSPACE_PARAMS_PATH
) -> Params:
    """Load the settings in `file`, apply `overrides`, and validate the overridden sections.

    Args:
        overrides: Values by dotted key, or `key=value` strings.
        file: A params.yaml. If it is None or does not exist, only presets and defaults apply.
    """
    file_params = Params({})
    if file is not None and file.is_file():
        file_params = Params(read_yaml_tree(file), origin=str(file))
    override_tree = merge_overrides({}, overrides)
    # Validate with the default origin, so that errors in the overrides do not name the file.
    params = Params(merge_overrides(file_params.tree, overrides), overrides=override_tree)
    params.validate_sections(override_tree)
    return replace(params, origin=file_params.origin)
