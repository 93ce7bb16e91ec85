"""`merc inspect`: draws contact sheets of the crops that the face network received."""

import io
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from merc.artifacts.features import Status, get_features_path, read_feature_metadata
from merc.corpora.corpus import PATH_COLUMNS, Utterance
from merc.corpora.ferplus import EXPRESSIONS, remove_class_prior
from merc.corpora.loading import read_stored_utterances
from merc.errors import UserError, log
from merc.extraction.requests import build_media_request
from merc.features.extractor import Request
from merc.features.face.extractor import FaceExtractor, SelectedFace
from merc.io.atomic import write_bytes
from merc.io.outputs import OutputDirectory
from merc.io.tables import read_table

ROWS_PER_SHEET = 20
CROPS_PER_ROW = 8
CROP_PIXELS = 72
GAP_PIXELS = 4
CELL_PIXELS = CROP_PIXELS + GAP_PIXELS
CAPTION_WIDTH_PIXELS = 620
SHEET_WIDTH_PIXELS = CROPS_PER_ROW * CELL_PIXELS + CAPTION_WIDTH_PIXELS
LINE_CHARACTERS = 80
LINE_HEIGHT_PIXELS = 17
FONT_PATH = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
FONT_SIZE = 13
HEADING_COLOR = "#1f5fa8"
DETAIL_COLOR = "#566072"
ERROR_COLOR = "#b3261e"
BOX_TOLERANCE = 0.002  # as a fraction of the frame
FACE_COLUMNS = ["status", "note", "box", "expression", "confidence"]


@dataclass(frozen=True)
class SheetRow:
    """An utterance, with the FACE_COLUMNS of its row in face.parquet."""

    utterance: Utterance
    record: dict[str, Any]


def select_sheet_rows(
    features_directory: Path, names: Sequence[str], max_rows: int, lowest_confidence: bool
) -> list[SheetRow]:
    """Select the rows of an extract directory to draw.

    Args:
        features_directory: The extract directory.
        names: Utterance or dialogue ids to select from. If empty, all rows are eligible.
        max_rows: The maximum number of rows.
        lowest_confidence: Whether to take the rows with the lowest speaker confidence. Otherwise
            they are evenly spaced.
    """
    utterances = read_stored_utterances(features_directory)
    table, _ = read_table(get_features_path(features_directory, "face"), FACE_COLUMNS)
    rows = [SheetRow(*pair) for pair in zip(utterances, table.to_pylist(), strict=True)]
    known_names = {name for utterance in utterances for name in (utterance.id, utterance.dialogue)}
    requested_names = set(names)
    unknown_names = requested_names - known_names
    if unknown_names:
        raise UserError(
            f"{features_directory} has no utterance or dialogue {min(unknown_names)!r}."
        )
    if requested_names:
        rows = [row for row in rows if {row.utterance.id, row.utterance.dialogue} & requested_names]
    if lowest_confidence:
        return sorted(rows, key=lambda row: row.record.get("confidence") or np.inf)[:max_rows]
    indices = np.linspace(0, len(rows) - 1, max_rows).round().astype(int)
    return [rows[index] for index in np.unique(indices)]


def _redetect_faces(
    rows: Sequence[SheetRow], extractor: FaceExtractor | None
) -> list[SelectedFace | None]:
    """Return each row's face, or None if its media no longer has a face at the stored box.

    An extract directory stores no images, so the crops have to come from the media.
    """
    paths = [getattr(row.utterance, column) for row in rows for column in PATH_COLUMNS]
    # Nothing is cached here, so a path can stand in for its content hash.
    content_ids: dict[str, str | Status] = {path: path for path in paths if path}
    requests = {}
    for index, row in enumerate(rows):
        request = build_media_request(row.utterance, "face", content_ids)
        if row.record["box"] and isinstance(request, Request):
            requests[index] = replace(request, face=(*row.record["box"], 1))
    results = extractor.gather(list(requests.values())) if extractor else {}
    faces: list[SelectedFace | None] = [None] * len(rows)
    for index, request in requests.items():
        face = results.get(request)
        stored_box = rows[index].record["box"]
        if isinstance(face, SelectedFace) and np.allclose(face.box, stored_box, atol=BOX_TOLERANCE):
            faces[index] = face
    return faces


def _format_caption(row: SheetRow, has_crops: bool) -> list[tuple[str, str]]:
    """Return the (text, color) of each line of a row's caption."""
    utterance = row.utterance
    record = row.record
    details = [record["status"], record["note"]]
    if record.get("confidence") is not None:
        details.append(f"speaker confidence {record['confidence']:.2f}")
    if record["expression"]:
        probabilities = remove_class_prior(record["expression"])
        details.append(f"looks {EXPRESSIONS[probabilities.argmax()]} {probabilities.max():.2f}")
    if record["box"] and not has_crops:
        details.insert(1, "the media no longer give this face")
    heading = " · ".join(filter(None, [utterance.id, utterance.speaker, utterance.label]))
    lines = textwrap.wrap(utterance.text or "", LINE_CHARACTERS, max_lines=2, placeholder=" …")
    return [
        (" ".join(heading.split()), HEADING_COLOR),
        (" · ".join(filter(None, details)), DETAIL_COLOR if has_crops else ERROR_COLOR),
        *((line, "black") for line in lines),
    ]


def _render_sheet(rows: Sequence[SheetRow], faces: Sequence[SelectedFace | None]) -> bytes:
    """Return a PNG with the crops and the caption of each of `rows`."""
    font = ImageFont.truetype(FONT_PATH, FONT_SIZE)
    sheet = Image.new("RGB", (SHEET_WIDTH_PIXELS, len(rows) * CELL_PIXELS + GAP_PIXELS), "white")
    draw = ImageDraw.Draw(sheet)
    caption_left = CROPS_PER_ROW * CELL_PIXELS + 3 * GAP_PIXELS
    for row_index, (row, face) in enumerate(zip(rows, faces, strict=True)):
        top = GAP_PIXELS + row_index * CELL_PIXELS
        if face is not None:
            crop_indices = np.linspace(0, len(face.crops) - 1, CROPS_PER_ROW).astype(int)
            for column, crop in enumerate(face.crops[np.unique(crop_indices)]):
                image = Image.fromarray(crop).resize((CROP_PIXELS, CROP_PIXELS))
                sheet.paste(image, (GAP_PIXELS + column * CELL_PIXELS, top))
        for line_index, (text, color) in enumerate(_format_caption(row, face is not None)):
            draw.text((caption_left, top + LINE_HEIGHT_PIXELS * line_index), text, color, font)
    buffer = io.BytesIO()
    sheet.save(buffer, "PNG")
    return buffer.getvalue()


def write_contact_sheets(
    features_directory: Path,
    rows: Sequence[SheetRow],
    output_directory: Path,
    configured_extractor: FaceExtractor,
) -> None:
    """Write the contact sheets of `rows` as faces-001.png, faces-002.png and so on.

    Args:
        features_directory: The extract directory, whose stored face settings are used.
        rows: The rows to draw.
        output_directory: The directory of the sheets.
        configured_extractor: Supplies only the cache directory and the detector's path.
    """
    rows_by_filename = {
        f"faces-{number:03}.png": rows[start : start + ROWS_PER_SHEET]
        for number, start in enumerate(range(0, len(rows), ROWS_PER_SHEET), 1)
    }
    output = OutputDirectory(output_directory, "inspect").check_writable(rows_by_filename)
    description = read_feature_metadata(features_directory, "face").extractor or {}
    extractor = None
    if any(row.record["box"] for row in rows):
        stored_settings = {
            name: description[name] for name in FaceExtractor.model_fields if name in description
        }
        extractor = FaceExtractor(
            cache=configured_extractor.cache,
            detector_path=configured_extractor.detector_path,
            **stored_settings,
        )
    with output.stage_files() as temp_directory:
        for filename, sheet_rows in rows_by_filename.items():
            faces = _redetect_faces(sheet_rows, extractor)
            write_bytes(temp_directory / filename, _render_sheet(sheet_rows, faces))
    log.info("\n".join(str(output_directory / filename) for filename in rows_by_filename))
