"""A mutated transcript either raises UserError, or is read and can be written in every format."""

import random
import re
from xml.etree import ElementTree

import pytest

from merc.errors import UserError
from merc.io.spreadsheets import to_csv
from merc.transcripts.elan import to_eaf
from merc.transcripts.formats import read_transcript
from merc.transcripts.nist import read_rttm, to_rttm
from merc.transcripts.praat import to_textgrid
from merc.transcripts.subtitles import to_srt, to_webvtt
from merc.transcripts.tiers import build_tiers
from merc.transcripts.turns import Turn
from tests.support.media import CASES_DIRECTORY

CASE_NAMES = [
    "rolling.vtt", "teams_unpadded.vtt", "same_first_name.vtt", "speaker_as_cue_id.vtt",
    "label_cues.vtt", "bracketed_speakers.srt", "names_in_brackets.srt", "word_highlight.srt",
    "captions.sbv", "captions.ass", "cue_ends.smi", "duration.ttml", "two_cameras.eaf",
    "call_1.stm", "interview 2.rttm", "missing_speaker.json", "whisper.tsv", "timestamped_text.txt",
]  # fmt: skip
TIERS = build_tiers([Turn(0, 2, "Hi", "Ann"), Turn(1, 3, "Yes", "words")], ["joy", None], 4)
SAMPLES = {name: (CASES_DIRECTORY / name).read_text("utf-8") for name in CASE_NAMES} | {
    "tiers.eaf": to_eaf(TIERS, "cam2.mp4"),
    "tiers.TextGrid": to_textgrid(TIERS, 4),
    "table.csv": (
        "id,start,end,speaker,text,audio_channel,face_region\na,1,2,Ann,Hi,1,\nb,0:03,,,Yes,,left"
    ),
    "cpp.json": '{"transcription": [{"offsets": {"from": 0, "to": 900}, "text": "Hi"}]}',
    "chunks.json": '{"chunks": [{"timestamp": [0, null], "text": "Hi", "speaker": 1}]}',
    "atrain.txt": "Transcription for x\n\nA\n[00:00:01] - Hi [00:00:02] - So\n\nB\n[00:00:04] - No",
    "frames.sub": "{1}{1}25\n{25}{50}Hi|there\n",
    "frames.ttml": (
        '<tt xmlns="x" frameRate="25" frameRateMultiplier="1 1" tickRate="10" timeBase="smpte">'
        '<body><div timeContainer="seq"><p begin="00:00:01:05" end="90t" agent="a">Hi<br/></p>'
        '<p><span begin="5f" dur="1s">Yes</span></p></div></body></tt>'
    ),
}
TOKENS = [
    "", "0", "-1", "1e308", "1e999", "NaN", "Infinity", "9" * 30, "9" * 400, "9" * 5000, "1..5",
    "²", "٣", "99:99", "null", "true", "[]", "{}", "\\ud83d", "\\u0000", "&#xD83D;", "&#0;",
    "&#" + "9" * 5000 + ";", "\0", "\x1b", "\x1c", "\x85", "\u2028", "\ufeff", "\uffff", "😀", "\n",
    "\n\n", "\r", "\t", " ", '"', ",", ":", "-", "-->", "<", ">", "<![", "<!--", "<v >", "[",
    "]", "(", ")", "{", "\\", "<NA>", "WEBVTT", "Ann:", "[Ann]", "Shift_JIS",
    "utf-7", "idna",
]  # fmt: skip
ENCODINGS = ["utf-16", "utf-16-le", "utf-32", "utf-8-sig", "cp1252", "shift_jis"]


def mutate_sample(text, rng):
    tokens = re.findall(r"\d+|\w+|\W", text)
    for _ in range(rng.choice([1, 1, 2, 3, 8])):
        start = rng.randrange(len(tokens) + 1)
        stop = start + rng.choice([0, 1, 1, 1, 5, 40])
        source = rng.randrange(len(tokens) + 1)
        copied = tokens[source : source + rng.randrange(30)]
        tokens[start:stop] = [rng.choice(TOKENS)] if rng.random() < 0.7 else copied
    encoding = rng.choice(ENCODINGS) if rng.random() < 0.1 else "utf-8"
    content = bytearray("".join(tokens).encode(encoding, "replace"))
    if content and rng.random() < 0.1:
        content[rng.randrange(len(content))] = rng.randrange(256)
    return content[: rng.randrange(len(content) + 1)] if rng.random() < 0.1 else content


def check_file(path):
    """Return whether `path` was accepted."""
    media_path = path.with_name("cam2.mp4")
    try:
        if path.suffix == ".rttm":
            turns = read_rttm(path, media_path)
        else:
            turns = read_transcript(path, media_path).turns
    except UserError as error:
        assert path.name.encode() in str(error).encode()
        return False
    assert all(0 <= turn.start <= turn.resolve_end(20) < 2e6 for turn in turns)
    tiers = build_tiers(turns, ["joy"] * len(turns), 20)
    ElementTree.fromstring(to_eaf(tiers, media_path.name).encode())
    table = to_csv((turn.id, turn.speaker, turn.text) for turn in turns)
    texts = [
        to_webvtt(turns, 20),
        to_srt(turns, 20),
        to_rttm(turns, "a", 20),
        to_textgrid(tiers, 20),
    ]
    "".join([table, *texts]).encode()
    return True


@pytest.mark.filterwarnings("ignore::UserWarning:pysubs2")
@pytest.mark.parametrize("name", SAMPLES)
def test_mutated_transcripts_give_no_traceback(tmp_path, name):
    rng = random.Random(name)
    path = tmp_path / name
    accepted_count = 0
    for _ in range(150):
        path.write_bytes(mutate_sample(SAMPLES[name], rng))
        accepted_count += check_file(path)
    assert accepted_count  # otherwise the writers were never reached
