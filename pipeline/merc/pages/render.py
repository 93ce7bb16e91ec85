"""Renders a directory's template, styles and scripts into one self-contained HTML page."""

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from merc.io.digests import compute_digest

SHARED_DIRECTORY = Path(__file__).parent
SOURCE_SUFFIXES = (".html", ".css", ".js")


def encode_data_url(content: bytes, mime_type: str) -> str:
    return f"data:{mime_type};base64,{base64.b64encode(content).decode()}"


def hash_page_sources(template_directory: Path) -> str:
    """Return a hash of the files that a page in `template_directory` is made from."""
    paths = [*sorted(SHARED_DIRECTORY.iterdir()), *sorted(template_directory.iterdir())]
    return compute_digest(
        [path.read_text("utf-8") for path in paths if path.suffix in SOURCE_SUFFIXES]
    )


def render_template(template: Path, script_names: Sequence[str], data: Any, **values: Any) -> str:
    """Return the HTML of a Jinja `template`.

    Args:
        template: The template's path.
        script_names: The stems of scripts beside it, which are concatenated into one module.
        data: A JSON value, which the scripts read as `data`.
        values: The template's variables.
    """
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    script_paths = [template.with_name(f"{name}.js") for name in script_names]
    script_paths.insert(0, SHARED_DIRECTORY / "dom.js")
    script = "\n".join(path.read_text("utf-8") for path in script_paths)
    loader = FileSystemLoader([template.parent, SHARED_DIRECTORY])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return environment.get_template(template.name).render(
        values, data=data, script=script, script_hash=script_hash
    )
