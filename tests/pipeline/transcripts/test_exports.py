"""Timestamped text, TTML, SAMI, ELAN and STM, and damaged files."""

import pytest

from merc.errors import UserError
from merc.transcripts.formats import read_transcript
from tests.support.media import CASES_DIRECTORY
from tests.support.transcripts import list_turns, parse_text


def read_case(name, media_name="talk.mp4"):
    return list_turns(read_transcript(CASES_DIRECTORY / name, CASES_DIRECTORY / media_name))


@pytest.mark.parametrize(("name", "expected"), [
    ("cue_ends.smi", [(1, 5, None, "No."), (8, 14, None, "I never said that.")]),
    ("duration.ttml", [(1, 3, None, "Hello there")]),
    ("call_1.stm", [(1.85, 2.48, "call_1_A", "OH YEAH"), (6, 7, "call_1_B", "fine")]),
])  # fmt: skip
def test_sami_ttml_and_stm_files_give_the_expected_turns(name, expected):
    assert read_case(name) == expected


def test_otter_export_gives_times_speakers_and_text():
    turns = read_case("timestamped_text.txt")
    assert [turn[:2] for turn in turns] == [(0, 3), (3, 7), (7, 10), (10, 12), (12, 15), (15, None)]
    assert [turn[2] for turn in turns] == ["Nora Lind", "Owen Lind"] * 3
    assert turns[-1][3] == "Thank you, that is very good news."


@pytest.mark.parametrize(("content", "speakers"), [
    ("Call\nMon, Jan 5 • 30:12\n\nAnn  0:01  \nMeet at 10:30\n\nBo  1:00:04  \nYes.\n\n"
     "Transcribed by https://otter.ai\n", ["Ann", "Bo"]),
    ("Ann  0:01\nMeet at 10:30\nUnknown Speaker  1:00:04\nYes.", ["Ann", None]),
    ("0:01\nMeet at 10:30\n\n1:00:04\nYes.", [None, None]),
    ("Ann 0:01\nMeet at 10:30\n\nBo 1:00:04\nYes.", ["Ann", "Bo"]),
    ("Ann (00:01):\nMeet\nat 10:30\n\nBo (01:00:04):\nYes.", ["Ann", "Bo"]),
    ("Transcription for x\n\nSPEAKER_00\n[00:00:01] - Meet at 10:30\n\nSpeaker undefined\n"
     "[01:00:04] - Yes.\n", ["SPEAKER_00", None]),
    ("Transcription for x\n\nSPEAKER_00\n[00:00:01] - Meet at 10:30 [01:00:04] - Yes. ",
     ["SPEAKER_00"] * 2),
    ("Transcription for x\n\n[00:00:01] - Meet at 10:30\n[01:00:04] - Yes.\n", [None, None]),
    ("[00:00:01] Ann: Meet at 10:30\n\n[01:00:04] Bo: Yes.\n", ["Ann", "Bo"]),
])  # fmt: skip
def test_timestamped_text_layouts_give_the_same_turns(tmp_path, content, speakers):
    expected = [(1, 3604, speakers[0], "Meet at 10:30"), (3604, None, speakers[1], "Yes.")]
    assert list_turns(parse_text(tmp_path / "a.txt", content)) == expected


def test_paragraphs_with_one_timestamp_share_its_interval(tmp_path):
    transcript = parse_text(tmp_path / "a.txt", "A  0:01\nHi\n\nB  0:01\nHi\n\nA  0:03\nSo")
    assert [turn[:2] for turn in list_turns(transcript)] == [(1, 2), (2, 3), (3, None)]


@pytest.mark.parametrize("content", [
    "00:01:02\tAnn:\tA chat message\n00:01:09\tBo:\tAnother\n",
    "Introduction  0:00\nMethods  3:00\nResults  9:10\n",
    "Notes\n\nWe meet again at 10:30\nin the same room.\n",
])  # fmt: skip
def test_other_text_with_times_is_rejected(tmp_path, content):
    with pytest.raises(UserError, match="unknown format"):
        parse_text(tmp_path / "a.txt", content)


def format_ttml(body, parameters="", namespace="http://www.w3.org/ns/ttml"):
    return (
        f'<tt xmlns="{namespace}" xmlns:ttp="{namespace}#parameter" '
        f'xmlns:ttm="{namespace}#metadata" {parameters}><body>{body}</body></tt>'
    )


NTSC = 'ttp:frameRate="30" ttp:frameRateMultiplier="1000 1001"'


@pytest.mark.parametrize(("parameters", "body", "expected"), [
    ('ttp:frameRate="25"', '<p begin="00:00:01:05" end="75f">Hi</p>', [(1.2, 3)]),
    ("", '<p begin="00:00:01:15" dur="500ms">Hi</p>', [(1.5, 2)]),
    ('ttp:frameRate="25" ttp:subFrameRate="2"', '<p begin="00:00:01:00.1" end="100t">Hi</p>',
     [(1.02, 2)]),
    ('ttp:tickRate="10000000"', '<p begin="15000000t" end="30000000t">Hi</p>', [(1.5, 3)]),
    (NTSC, '<p begin="300f" end="01:00:00:00">Hi</p>', [(10.01, 3600)]),
    (f'{NTSC} ttp:timeBase="smpte"', '<p begin="0s" end="01:00:00:00">Hi</p>', [(0, 3603.6)]),
    (f'{NTSC} ttp:timeBase="smpte" ttp:dropMode="dropNTSC"',
     '<p begin="00:01:00:02" end="01:00:00:00">Hi</p>', [(60.06, 3599.996)]),
    ("", '<div begin="1m"><div begin="1s"><p begin="1s" end="9s" dur="2s">Hi</p></div></div>',
     [(62, 64)]),
    ("", '<div timeContainer="seq"><p dur="2s">Hi</p><p begin="1s" dur="2s">Hi</p></div>',
     [(0, 2), (3, 5)]),
    ("", '<div begin="2s" end="4s"><p>Hi</p></div>', [(2, 4)]),
    ("", '<p><span begin="1s" end="2s">H</span><span begin="2s" end="3s">i</span></p>', [(1, 3)]),
    ("", '<p begin="1s">Hi</p><p begin="4s" end="5s">Hi</p>', [(1, 4), (4, 5)]),
])  # fmt: skip
def test_ttml_time_expressions_are_converted_to_seconds(tmp_path, parameters, body, expected):
    transcript = parse_text(tmp_path / "a.ttml", format_ttml(f"<div>{body}</div>", parameters))
    assert list_turns(transcript) == [(start, end, None, "Hi") for start, end in expected]


def test_dfxp_agents_and_line_breaks_are_read(tmp_path):
    agent = '<metadata><ttm:agent xml:id="a"><ttm:name>Ann</ttm:name></ttm:agent></metadata>'
    body = (
        f'<div>{agent}<p begin="1s" end="2s" ttm:agent="a">One<br/><span>two</span> &amp;</p></div>'
    )
    content = format_ttml(body, namespace="http://www.w3.org/2006/10/ttaf1")
    assert list_turns(parse_text(tmp_path / "a.dfxp", content)) == [(1, 2, "Ann", "One two &")]


def test_ass_without_a_styles_section_is_read(tmp_path):
    content = "[Events]\nDialogue: 0,0:00:01.00,0:00:02.00,Default,Ann,0,0,0,,{\\i1}One\\Ntwo\n"
    assert list_turns(parse_text(tmp_path / "a.ass", content)) == [(1, 2, "Ann", "One two")]


def test_sami_reader_selects_english_and_reads_speakers(tmp_path):
    content = (
        '<sami><body><sync start="1000"><p class=DECC>Nein.<p class=ENCC id=Source>Ann'
        "<p class=ENCC>No,<br>never.<sync start=2000><p class=DECC>Nie."
        "<sync\xa0start=6000><p class=ENCC>Yes.<sync start=9000>&nbsp;</body></sami>"
    )
    transcript = parse_text(tmp_path / "a.smi", content)
    assert list_turns(transcript) == [(1, 6, "Ann", "No, never."), (6, 9, "Ann", "Yes.")]
    assert "DECC" in transcript.warnings[0]


@pytest.mark.parametrize(
    ("media_name", "start"), [("cam1.mp4", 13), ("cam2.mp4", 4), ("CAM2.wav", 4)]
)
def test_elan_uses_the_time_origin_of_the_recording(media_name, start):
    assert read_case("two_cameras.eaf", media_name) == [(start, start + 1, "Ann", "Hello")]


def test_elan_rejects_an_ambiguous_time_origin():
    with pytest.raises(UserError, match=r"TIME_ORIGIN values \(cam1.mp4, cam2.mp4\), and x.mp4"):
        read_case("two_cameras.eaf", "x.mp4")


@pytest.mark.parametrize(("name", "message"), [
    ("bad_number.TextGrid", r", row 13: '1\.\.5' is not a finite number"),
    ("shift_jis.eaf", ": its declared encoding cannot be read"),
    ("half_emoji.json", r", segment 1: '\\ud83d' is half of a UTF-16 surrogate pair"),
])  # fmt: skip
def test_a_damaged_sidecar_is_an_error_that_names_it(load_transcript, name, message):
    sidecar_name = f"talk{(CASES_DIRECTORY / name).suffix}"
    with pytest.raises(UserError, match=sidecar_name + message):
        load_transcript({sidecar_name: (CASES_DIRECTORY / name).read_bytes()})


@pytest.mark.parametrize(("name", "content"), [
    ("a.json", "[" * 200_000),
    ("a.json", "9" * 5000),
    ("a.sbv", "0:00:01.000,0:00:02.000\nHi\n\n0:00:03.000,0:00h04.500\nHi"),
    ("a.json", '[{"text": "", "offsets": {"from": 0, "to": ' + "9" * 400 + "}}]"),
    ("a.srt", f"0:00:01,000 --> {'9' * 400}:00:02,000\nHi"),
    ("a.eaf", '<?xml version="1.0" encoding="none"?><a/>'),
    ("a.ttml", format_ttml("<div>" * 2000 + "</div>" * 2000)),
    ("a.ttml", format_ttml('<p begin="1f" end="2f">Hi</p>', 'ttp:frameRate="0"')),
    ("a.ttml", format_ttml('<p begin="1s" end="999999h">Hi</p>')),
    ("a.TextGrid", '"ooTextFile" "TextGrid" 0 1 1e999'),
    ("a.TextGrid", '"ooTextFile" "TextGrid" 0 1 1 "IntervalTier" "A" 0 1 1 0 1e308 "Hi"'),
], ids=lambda value: value[:20])  # fmt: skip
def test_extreme_values_are_errors_that_name_the_file(tmp_path, name, content):
    with pytest.raises(UserError, match=name):
        parse_text(tmp_path / name, content)
