"""Expand the `studies` section of params.yaml into training configurations."""

import json
import re
from collections.abc import Iterator
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from merc.config.resolved import BUILT_IN_PARAMS, Params
from merc.config.searches import SearchSettings
from merc.config.trees import merge_overrides, parse_settings
from merc.errors import UserError
from merc.settings import Settings, define_setting
from merc.studies.records import SEARCH_VARIANT_NAME, SWEEP_REFERENCE_NAME, Variant
from merc.training.config import TrainingConfig

STUDY_TYPE_KEYS = ("variants", "sweep", "grid", "random")


class SweepSettings(Settings):
    """Configure one axis of a sensitivity analysis."""

    set: list[str] = Field(min_length=1, description="Keys that take each value together.")
    to: list[Any] = Field(min_length=1, description="Values to evaluate.")


class VariantSettings(SearchSettings):
    """Configure one variant. If it has a search, the best candidate on dev represents it."""

    set: list[str] = define_setting([], "Overrides of the form key=value that define the variant.")


class StudySettings(SearchSettings):
    """Configure an ablation, a sweep or a hyperparameter search."""

    models: list[str] = Field(min_length=1, description="Models that the study trains.")
    set: list[str] = define_setting([], "Overrides of the form key=value that apply to all runs.")
    variants: dict[str, VariantSettings] = define_setting(
        {}, "Variants to compare, by name; the first is the baseline."
    )
    sweep: list[SweepSettings] = define_setting([], "Axes to vary one at a time.")
    tsne: list[str] = define_setting([], "Variants whose embeddings are plotted with t-SNE.")

    @field_validator("variants", mode="before")
    @classmethod
    def _expand_variant_shorthand(cls, variants: Any) -> Any:
        """Accept a list of overrides as shorthand for `{set: overrides}`."""
        if not isinstance(variants, dict):
            return variants
        return {
            name: variant if isinstance(variant, dict) else {"set": variant}
            for name, variant in variants.items()
        }

    @model_validator(mode="after")
    def _validate_study_type(self) -> Self:
        type_keys = [name for name in STUDY_TYPE_KEYS if getattr(self, name)]
        if len(type_keys) != 1:
            raise ValueError(
                "set exactly one of variants, sweep, grid and random; the study sets "
                f"{' and '.join(type_keys) or 'none'}"
            )
        for name in self.tsne:
            if name not in self.variants:
                raise ValueError(
                    f"tsne names {name!r}, which is not in variants ({list(self.variants)})"
                )
        return self


def _resolve_study_settings(name: str, params: Params) -> StudySettings:
    """Merge the user's section of a study over the built-in study of the same name."""
    if not re.fullmatch(r"[\w-]+", name):
        raise UserError(
            f"The study name {name!r} is used in file names, so use only letters, digits, _ and -."
        )
    built_in_values = BUILT_IN_PARAMS["studies"].get(name, {})
    user_values = params.get_user_section("studies", name)
    if user_values.keys() & STUDY_TYPE_KEYS:
        # The user replaces the built-in variants, to which the built-in `tsne` also refers.
        replaced_keys = (*STUDY_TYPE_KEYS, "tsne")
        built_in_values = {
            field: value for field, value in built_in_values.items() if field not in replaced_keys
        }
    values = built_in_values | user_values
    return parse_settings(StudySettings, values, f"studies.{name}", params.origin)


def _resolve_variant_config(
    study_name: str, title: str, model_name: str, overrides: list[str], params: Params
) -> TrainingConfig:
    """Return a model's configuration with `overrides`. Errors name the study and the variant."""
    try:
        override_tree = merge_overrides({}, overrides)
        variant_params = params.merge_values(overrides)
        variable_sections = {*variant_params.model_names, "calibration", "train"}
        fixed_sections = override_tree.keys() - variable_sections
        if (
            fixed_sections
            or variant_params.resolve_section("train").seeds
            != params.resolve_section("train").seeds
        ):
            raise UserError(f"{overrides} cannot vary: all variants share features and seeds.")
        return variant_params.validate_sections(override_tree).resolve_training_config(model_name)
    except UserError as error:
        raise UserError(f"studies.{study_name}, variant {title!r}: {error}") from None


def _validate_searched_models(name: str, study: StudySettings, params: Params) -> None:
    for searched_key in (*study.grid, *study.random):
        section = searched_key.partition(".")[0]
        if section in params.model_names and section not in study.models:
            raise UserError(
                f"studies.{name} searches {searched_key}, which is of none of its models: "
                f"{section!r} is not in studies.{name}.models ({study.models})."
            )


def _iter_variants(name: str, params: Params) -> Iterator[Variant]:
    """Yield one `Variant` per model and per variant, search candidate or sweep value."""
    study = _resolve_study_settings(name, params)
    _validate_searched_models(name, study, params)
    variants = study.variants
    if not variants:
        # A search is one variant with many candidates, and a sweep has one baseline variant.
        search_values = {field: getattr(study, field) for field in SearchSettings.model_fields}
        title = SWEEP_REFERENCE_NAME if study.sweep else SEARCH_VARIANT_NAME
        variants = {title: VariantSettings(**search_values)}

    for model_name in study.models:
        other_models = set(study.models) - {model_name}
        for title, variant in variants.items():
            for candidate in variant.list_candidates(excluded_sections=other_models):
                overrides = study.set + variant.set + (candidate or [])
                config = _resolve_variant_config(name, title, model_name, overrides, params)
                yield Variant(
                    title, config, search_overrides=candidate, needs_projection=title in study.tsne
                )
        for sweep in study.sweep:
            keys_text = ", ".join(sweep.set)
            for value in sweep.to:
                value_text = json.dumps(value, ensure_ascii=False)
                title = f"{keys_text} = {value_text}"
                overrides = study.set + [f"{swept_key}={value_text}" for swept_key in sweep.set]
                config = _resolve_variant_config(name, title, model_name, overrides, params)
                yield Variant(title, config, swept_setting=(keys_text, value_text))


def plan_studies(params: Params) -> dict[str, list[Variant]]:
    """Return the variants of each study that `run_studies` selects, by study name."""
    available_names = list(BUILT_IN_PARAMS["studies"] | params.get_user_section("studies"))
    requested = params.selection.run_studies
    names = available_names if requested == "all" else requested
    for name in names:
        if name not in available_names:
            raise UserError(f"Unknown study {name!r}. Choose from: {', '.join(available_names)}.")
    return {name: list(_iter_variants(str(name), params)) for name in names}
