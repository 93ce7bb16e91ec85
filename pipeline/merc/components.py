"""The base class of models, extractors and corpus readers, both built-in ones and plug-ins."""

from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar

from merc.errors import UserError
from merc.io.sources import compute_code_identity, is_merc_module, migrate_plug_in_hash
from merc.settings import Settings


class Component(Settings):
    """A configurable class whose fields are its settings, and whose source enters cache keys."""

    libraries: ClassVar[tuple[str, ...]] = ()  # distributions whose version can change a result

    @classmethod
    def get_plug_in_name(cls) -> str | None:
        """Return the import string MODULE:CLASS of a plug-in, or None for a built-in class."""
        if is_merc_module(cls.__module__):
            return None
        return f"{cls.__module__}:{cls.__qualname__}"

    @classmethod
    def list_source_modules(cls) -> list[str]:
        """Return the names of the modules that define this class and its base components."""
        return [base.__module__ for base in cls.__mro__ if issubclass(base, Component)]

    @classmethod
    def get_code_identity(
        cls, *extra_modules: str, module_prefixes: tuple[str, ...] = ("merc",)
    ) -> dict[str, str]:
        """Return the source hashes and library versions that identify this class's code.

        Args:
            *extra_modules: Further modules to include, such as the one that runs the component.
            module_prefixes: Limits the hash of merc's source to the modules with these prefixes.
        """
        return compute_code_identity(
            [*extra_modules, *cls.list_source_modules()], cls.libraries, module_prefixes
        )

    @classmethod
    def has_source_hash(cls, stored_hash: str) -> bool:
        """Return whether this plug-in's source is the one that `stored_hash` was computed from."""
        return (
            migrate_plug_in_hash(stored_hash, cls.list_source_modules())
            == cls.get_code_identity()["plug_in"]
        )


def find_trusted_plug_in[ComponentT: Component](
    name: str,
    source_hash: str,
    configured_classes: Iterable[type[ComponentT]],
    bundle_directory: Path,
    setting_key: str,
) -> type[ComponentT]:
    """Return the plug-in class that a bundle needs, from those that the user's settings name.

    A bundle is untrusted input, so the import string that it stores is never imported.

    Args:
        name: The import string that the bundle stores.
        source_hash: The hash of the plug-in's source that the bundle stores.
        configured_classes: The classes that the user's settings name.
        bundle_directory: The bundle, for error messages.
        setting_key: The setting that selects the plug-in, for error messages.

    Raises:
        UserError: If `name` is not among `configured_classes`, or its source has changed.
    """
    for component_class in configured_classes:
        if component_class.get_plug_in_name() != name:
            continue
        if not component_class.has_source_hash(source_hash):
            raise UserError(
                f"{name} has changed since {bundle_directory} was trained. Restore it, or train "
                "again."
            )
        return component_class
    raise UserError(
        f"{bundle_directory} needs the plug-in {name}, and merc imports only plug-ins that your "
        f"settings name. If you trust it, set {setting_key}={name} and run merc in the directory "
        "of its file."
    )
