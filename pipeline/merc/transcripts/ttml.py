"""Reads TTML and DFXP. pysubs2 lacks `dur`, frame and tick times, and sequential containers."""

import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from xml.etree.ElementTree import Element

from merc.corpora.times import parse_time
from merc.errors import UserError
from merc.media.subtitles import Cue
from merc.settings import Seconds
from merc.transcripts.subtitles import convert_valid_cues, estimate_duration
from merc.transcripts.turns import Transcript, collapse_whitespace
from merc.transcripts.xml_files import parse_xml

ROOT_TAG = re.compile(r"<(?:\w{1,20}:)?tt\s[^<>]*xmlns|\A\s*+<tt>")
OFFSET_TIME = re.compile(r"(\d{1,20}(?:\.\d{1,20})?)(h|m|s|ms|f|t)")
FRAME_TIME = re.compile(r"(\d{1,3}):(\d\d):(\d\d)[:;](\d{1,4})(?:\.(\d{1,4}))?")
CONTENT_TAGS = ("body", "div", "p", "span")
MAX_DEPTH = 100


def is_ttml(text: str) -> bool:
    return bool(ROOT_TAG.search(text[:10_000]))


def _strip_namespaces(root: Element) -> None:
    """Reduce tags and attributes to local names. DFXP's drafts used other namespaces."""
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {key.rpartition("}")[2]: value for key, value in element.items()}


class _TimeParser:
    """Converts time expressions to seconds, by the parameters of the root element."""

    def __init__(self, path: Path, root: Element) -> None:
        def read_rates(name: str, default: str) -> list[float]:
            value = root.get(name, default)
            rates = [float(rate) for rate in re.findall(r"\d{1,12}(?:\.\d{1,6})?", value)]
            if len(rates) != len(default.split()) or not all(rates):
                raise UserError(f"{path}: ttp:{name} is {value!r}; write it like {default!r}.")
            return rates

        self.path = path
        (self.nominal_frame_rate,) = read_rates("frameRate", "30")
        (self.sub_frame_rate,) = read_rates("subFrameRate", "1")
        numerator, denominator = read_rates("frameRateMultiplier", "1 1")
        self.frame_rate = self.nominal_frame_rate * numerator / denominator
        (tick_rate,) = read_rates("tickRate", "1")
        if "frameRate" in root.attrib and "tickRate" not in root.attrib:
            tick_rate = self.frame_rate * self.sub_frame_rate
        self.unit_seconds = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
        self.unit_seconds |= {"f": 1 / self.frame_rate, "t": 1 / tick_rate}
        self.is_smpte = root.get("timeBase") == "smpte"
        self.drop_mode = root.get("dropMode")

    def _convert_frame_time(self, match: re.Match[str]) -> Seconds:
        hours, minutes, seconds, frames, sub_frames = map(int, match.groups("0"))
        total_minutes = 60 * hours + minutes
        whole_seconds = 60 * total_minutes + seconds
        frame_count = frames + sub_frames / self.sub_frame_rate
        if not self.is_smpte:
            return whole_seconds + frame_count / self.frame_rate
        # An SMPTE time code numbers frames, and a drop mode skips some of the numbers.
        frame_count += whole_seconds * self.nominal_frame_rate
        if self.drop_mode == "dropNTSC":
            frame_count -= 2 * (total_minutes - total_minutes // 10)
        elif self.drop_mode == "dropPAL":
            frame_count -= 4 * (total_minutes // 2 - total_minutes // 20)
        return frame_count / self.frame_rate

    def read_time(self, element: Element, attribute: str) -> Seconds | None:
        expression = element.get(attribute, "").strip()
        if not expression:
            return None
        match = OFFSET_TIME.fullmatch(expression)
        if match:
            return float(match[1]) * self.unit_seconds[match[2]]
        match = FRAME_TIME.fullmatch(expression)
        if match:
            return self._convert_frame_time(match)
        try:
            return parse_time(expression)
        except ValueError:
            raise UserError(
                f"{self.path}: <{element.tag} {attribute}={expression!r}> is not a TTML time, such "
                "as 00:01:02.500, 00:01:02:12, 62.5s, 1500f or 625000t."
            ) from None


@dataclass(frozen=True)
class _Interval:
    start: Seconds
    end: Seconds | None


class _Reader:
    def __init__(self, path: Path, root: Element) -> None:
        self.path = path
        self.time_parser = _TimeParser(path, root)
        self.agent_names = {
            agent.get("id"): collapse_whitespace(agent.findtext("name"))
            for agent in root.iter("agent")
        }
        self.intervals: dict[Element, _Interval] = {}

    def resolve_times(
        self, element: Element, origin: Seconds, parent_end: Seconds | None, depth: int = 0
    ) -> Seconds:
        """Store the intervals of `element` and its descendants, and return when it ends.

        Args:
            origin: The time that `begin` and `end` are relative to.
            parent_end: The end of an element that has none of its own.
        """
        if depth > MAX_DEPTH:
            raise UserError(f"{self.path}: elements are nested more than {MAX_DEPTH} levels deep.")
        start = origin + (self.time_parser.read_time(element, "begin") or 0)
        ends = []
        for attribute, base in (("end", origin), ("dur", start), ("duration", start)):
            offset = self.time_parser.read_time(element, attribute)
            if offset is not None:
                ends.append(base + offset)
        end = min(ends, default=parent_end)
        self.intervals[element] = _Interval(start, end)
        is_sequence = element.get("timeContainer") == "seq"
        last_end = start
        for child in element:
            if child.tag in CONTENT_TAGS:
                child_origin = last_end if is_sequence else start
                last_end = max(last_end, self.resolve_times(child, child_origin, end, depth + 1))
        return min(ends, default=last_end)

    def _get_interval(self, paragraph: Element) -> _Interval:
        """Return the interval of `paragraph`, or that of its spans if only they are timed."""
        spans = [span for span in paragraph.findall("span") if "begin" in span.attrib]
        if not spans or {"end", "dur"} & paragraph.attrib.keys():
            return self.intervals[paragraph]
        intervals = [self.intervals[span] for span in spans]
        ends = [interval.end for interval in intervals if interval.end is not None]
        return _Interval(min(interval.start for interval in intervals), max(ends, default=None))

    def _get_speaker(self, paragraph: Element) -> str | None:
        agent = paragraph.get("agent")
        if not agent:
            return None
        return self.agent_names.get(agent) or agent

    def list_cues(self) -> list[Cue]:
        paragraphs = [element for element in self.intervals if element.tag == "p"]
        intervals = [self._get_interval(paragraph) for paragraph in paragraphs]
        if paragraphs and set(intervals) == {_Interval(0, None)}:
            raise UserError(f"{self.path}: no <p> element has a begin, end or dur attribute.")
        starts = sorted({interval.start for interval in intervals})
        next_starts = dict(pairwise(starts))
        cues = []
        for paragraph, interval in zip(paragraphs, intervals, strict=True):
            text = _extract_text(paragraph)
            end = interval.end
            if end is None:
                end = next_starts.get(interval.start, interval.start + estimate_duration(text))
            cues.append(Cue(interval.start, end, text, self._get_speaker(paragraph)))
        return cues


def _extract_text(element: Element) -> str:
    """Return the text of a paragraph or span. Only <br> breaks a line."""
    parts = [(element.text or "").replace("\n", " ")]
    for child in element:
        if child.tag == "br":
            parts.append("\n")
        elif child.tag == "span":
            parts.append(_extract_text(child))
        parts.append((child.tail or "").replace("\n", " "))
    return "".join(parts)


def read_ttml(path: Path, text: str) -> Transcript:
    """Parse `text`, the content of `path`. Each <p> element is one cue."""
    root = parse_xml(path, text)
    _strip_namespaces(root)
    reader = _Reader(path, root)
    body = root.find("body")
    if body is None:
        raise UserError(f"{path}: the TTML document has no <body> element.")
    reader.resolve_times(body, 0, None)
    return convert_valid_cues(path, dict(enumerate(reader.list_cues(), 1)), unit="paragraph")
