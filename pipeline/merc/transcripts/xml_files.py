"""Parses the XML of a transcript file."""

from pathlib import Path
from xml.etree import ElementTree

from merc.errors import UserError
from merc.io.tabular import Row


def parse_xml(path: Path, content: str | bytes) -> ElementTree.Element:
    """Return the root element. Only `bytes` are decoded by their declared encoding."""
    try:
        return ElementTree.fromstring(content)
    except ElementTree.ParseError as error:
        raise Row(path, error.position[0], {}).create_error(f"this is not XML ({error}).") from None
    except (LookupError, ValueError) as error:
        raise UserError(
            f"{path}: its declared encoding cannot be read ({error}). Save it as UTF-8, with "
            'encoding="UTF-8" in its first line.'
        ) from None
