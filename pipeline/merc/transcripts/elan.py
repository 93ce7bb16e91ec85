"""Reads and writes ELAN's annotation format, EAF."""

import mimetypes
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from merc.corpora.name_normalization import casefold_name
from merc.errors import UserError
from merc.settings import Seconds
from merc.transcripts.tiers import Tier
from merc.transcripts.turns import collapse_whitespace
from merc.transcripts.xml_files import parse_xml

DOCUMENT_ATTRIBUTES = {
    "AUTHOR": "merc",
    "DATE": "2000-01-01T00:00:00+00:00",  # required; a constant keeps the output deterministic
    "FORMAT": "3.0",
    "VERSION": "3.0",
    "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
    "xsi:noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv3.0.xsd",
}
UTTERANCE_TYPE = "utterance"
EMOTION_TYPE = "emotion"
EMOTION_CONSTRAINT = "Symbolic_Association"
TIME_SLOT_ATTRIBUTES = ("TIME_SLOT_REF1", "TIME_SLOT_REF2")  # the start and the end
XML_DECLARATION = "<?xml version='1.0' encoding='UTF-8'?>\n"
MILLISECONDS = re.compile(r"-?\d{1,15}")
INVALID_XML_CHARACTER = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def _read_time_origin(path: Path, root: Element, media_path: Path) -> int:
    """Return the TIME_ORIGIN, in milliseconds, of the linked file that is `media_path`."""
    origins: dict[PurePosixPath, int] = {}
    for descriptor in root.iterfind("HEADER/MEDIA_DESCRIPTOR"):
        origin = descriptor.get("TIME_ORIGIN", "0").strip()
        if not MILLISECONDS.fullmatch(origin):
            raise UserError(f"{path}: TIME_ORIGIN is {origin!r}, not a number of milliseconds.")
        url = descriptor.get("MEDIA_URL") or descriptor.get("RELATIVE_MEDIA_URL", "")
        origins[PurePosixPath(casefold_name(unquote(url)).replace("\\", "/"))] = int(origin)
    target = PurePosixPath(casefold_name(media_path.absolute().as_posix()))
    by_name = [url for url in origins if url.name == target.name]
    by_directory = [url for url in by_name if url.parent.name == target.parent.name]
    by_stem = [url for url in origins if url.stem == target.stem]  # a converted copy
    matches = {origins[url] for url in by_directory or by_name or by_stem or origins}
    if len(matches) > 1:
        names = ", ".join(url.name for url in origins)
        raise UserError(
            f"{path} links files with different TIME_ORIGIN values ({names}), and "
            f"{media_path.name} does not identify one of them. Give the recording the name of its "
            "linked file."
        )
    return min(matches, default=0)


def _resolve_references(root: Element) -> dict[Element, Element]:
    """Map each annotation to the time-aligned annotation that it refers to, or to itself."""
    annotations = root.findall("TIER/ANNOTATION/*")
    children = defaultdict(list)
    for annotation in annotations:
        children[annotation.get("ANNOTATION_REF")].append(annotation)
    pending = children.pop(None, [])
    aligned = {annotation: annotation for annotation in pending}
    while pending:
        parent = pending.pop()
        for child in children.pop(parent.get("ANNOTATION_ID"), []):
            aligned[child] = aligned[parent]
            pending.append(child)
    return aligned


def _get_annotation_times(
    annotation: Element, slot_values: dict[str | None, str | None], origin_ms: int
) -> tuple[Seconds, Seconds] | None:
    """Return the start and the end of a time-aligned annotation, or None if either is unset."""
    values = [slot_values.get(annotation.get(name)) or "" for name in TIME_SLOT_ATTRIBUTES]
    if not all(map(MILLISECONDS.fullmatch, values)):
        return None
    start, end = sorted(max(0, int(value) + origin_ms) / 1000 for value in values)
    return start, end


def read_eaf(path: Path, media_path: Path) -> list[Tier]:
    """Return the tiers of `path`, with times on the timeline of the recording `media_path`."""
    root = parse_xml(path, path.read_bytes())
    slot_values = {
        slot.get("TIME_SLOT_ID"): slot.get("TIME_VALUE") for slot in root.iter("TIME_SLOT")
    }
    origin_ms = _read_time_origin(path, root, media_path)
    aligned_annotations = _resolve_references(root)
    tiers = []
    for element in root.iter("TIER"):
        speaker = collapse_whitespace(element.get("PARTICIPANT")) or None
        tier = Tier(element.get("TIER_ID", ""), speaker, parent=element.get("PARENT_REF"))
        for annotation in element.iterfind("ANNOTATION/*"):
            text = collapse_whitespace(annotation.findtext("ANNOTATION_VALUE"))
            aligned_annotation = aligned_annotations.get(annotation, annotation)
            times = _get_annotation_times(aligned_annotation, slot_values, origin_ms)
            if text and times:
                tier.annotations.append((*times, text))
            elif text and not tier.parent:
                raise UserError(
                    f"{path}, tier {tier.name}: {text!r} has no time. Align it in ELAN."
                )
        tiers.append(tier)
    return tiers


def _add_header(root: Element, media_name: str | None, annotation_count: int) -> None:
    header = SubElement(root, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    if media_name:
        SubElement(
            header,
            "MEDIA_DESCRIPTOR",
            MEDIA_URL=f"file:./{media_name}",
            RELATIVE_MEDIA_URL=f"./{media_name}",
            MIME_TYPE=mimetypes.guess_type(media_name)[0] or "video/*",
        )
    SubElement(header, "PROPERTY", NAME="lastUsedAnnotationId").text = str(annotation_count)


def _add_time_slots(root: Element, tiers: Sequence[Tier]) -> dict[tuple[str, int, str], str]:
    """Add the time slots, and return their ids by tier name, annotation index and attribute."""
    boundaries = []
    for tier in tiers:
        if tier.parent:
            continue
        for index, (start, end, _) in enumerate(tier.annotations):
            for time, attribute in zip((start, end), TIME_SLOT_ATTRIBUTES, strict=True):
                boundaries.append((time, (tier.name, index, attribute)))
    time_order = SubElement(root, "TIME_ORDER")
    slot_ids = {}
    for number, (time, key) in enumerate(sorted(boundaries), 1):
        slot_ids[key] = f"ts{number}"
        time_value = str(round(1000 * time))
        SubElement(time_order, "TIME_SLOT", TIME_SLOT_ID=slot_ids[key], TIME_VALUE=time_value)
    return slot_ids


def _add_tiers(root: Element, tiers: Sequence[Tier]) -> None:
    """Add the time slots and the tiers. A dependent tier must follow its parent."""
    slot_ids = _add_time_slots(root, tiers)
    annotation_ids: dict[tuple[str, int], str] = {}
    for tier in tiers:
        attributes = {"PARTICIPANT": tier.speaker, "PARENT_REF": tier.parent, "TIER_ID": tier.name}
        tier_element = SubElement(
            root,
            "TIER",
            {name: value for name, value in attributes.items() if value},
            LINGUISTIC_TYPE_REF=EMOTION_TYPE if tier.parent else UTTERANCE_TYPE,
        )
        for index, (_, _, text) in enumerate(tier.annotations):
            annotation_id = f"a{len(annotation_ids) + 1}"
            annotation_ids[tier.name, index] = annotation_id
            if tier.parent:
                tag = "REF_ANNOTATION"
                references = {"ANNOTATION_REF": annotation_ids[tier.parent, index]}
            else:
                tag = "ALIGNABLE_ANNOTATION"
                references = {
                    name: slot_ids[tier.name, index, name] for name in TIME_SLOT_ATTRIBUTES
                }
            wrapper = SubElement(tier_element, "ANNOTATION")
            annotation = SubElement(wrapper, tag, references, ANNOTATION_ID=annotation_id)
            SubElement(annotation, "ANNOTATION_VALUE").text = text


def _add_linguistic_types(root: Element) -> None:
    SubElement(root, "LINGUISTIC_TYPE", LINGUISTIC_TYPE_ID=UTTERANCE_TYPE, TIME_ALIGNABLE="true")
    SubElement(
        root,
        "LINGUISTIC_TYPE",
        LINGUISTIC_TYPE_ID=EMOTION_TYPE,
        CONSTRAINTS=EMOTION_CONSTRAINT,
        TIME_ALIGNABLE="false",
    )
    SubElement(
        root,
        "CONSTRAINT",
        STEREOTYPE=EMOTION_CONSTRAINT,
        DESCRIPTION="One for each of its parent's",
    )


def to_eaf(tiers: Sequence[Tier], media_name: str | None) -> str:
    """Return an EAF document with `tiers`, linked to the file `media_name` in its directory."""
    root = Element("ANNOTATION_DOCUMENT", DOCUMENT_ATTRIBUTES)
    _add_header(root, media_name, sum(len(tier.annotations) for tier in tiers))
    _add_tiers(root, tiers)
    _add_linguistic_types(root)
    ElementTree.indent(root)
    document = ElementTree.tostring(root, "unicode")
    return XML_DECLARATION + INVALID_XML_CHARACTER.sub(" ", document)
