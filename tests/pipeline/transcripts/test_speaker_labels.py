"""Speaker labels in subtitles, and speakers that a transcript leaves out."""

import json
import random
import shutil
from collections import Counter

import numpy as np
import pytest

from merc.media.recording import Recording
from merc.speech.discovery import find_transcript
from merc.transcripts.cues import convert_cues
from merc.transcripts.formats import read_transcript
from merc.transcripts.nist import read_rttm
from merc.transcripts.subtitles import read_cues
from tests.support.media import CASES_DIRECTORY, synthesize_voice, write_media
from tests.support.transcripts import format_srt, list_turns, parse_text

SENTENCES = (
    "Good morning, how can I help you today? My order is late and nobody has called me. "
    "I am sorry, let me look at your account. It should have been here on Monday. "
    "We will send a new one this afternoon. Thank you, that is very good news."
)


@pytest.mark.parametrize(("name", "expected_speakers", "expected_text"), [
    ("same_first_name.vtt", ["Alex (Sales)", "Alex (Support)"] * 3, SENTENCES),
    ("bracketed_speakers.srt", ["Nora", "Nora", "Owen", "Owen"] * 3, SENTENCES),
    ("lowercase_name.vtt", [
        "Nora Lind", "Owen Pike | Example Ltd.", "nora's iPhone", "15550100123",
        "Dr. Owen van der Pike, Example University", "Audio shared by Nora Lind",
    ], SENTENCES),
    ("speaker_as_cue_id.vtt", ["Speaker A", "Speaker B", "Speaker A"],
     "Is the shop open today? Only until noon. Then we must hurry."),
    ("ok_colon.srt", [None] * 4, "How was the first day? OK: it was fine. And the oven? It broke."),
])  # fmt: skip
def test_labels_become_speakers_and_leave_the_text(name, expected_speakers, expected_text):
    turns = read_transcript(CASES_DIRECTORY / name, CASES_DIRECTORY / "talk.mp4").turns
    assert [turn.speaker for turn in turns] == expected_speakers
    assert " ".join(turn.text for turn in turns) == expected_text


@pytest.mark.parametrize(("texts", "expected"), [
    (["Alex: Hi.", "Alex (2): Hi."], ["Alex", "Alex (2)"]),
    (["Alex (he/him): Hi.", "Alex (she/her): Hi."], ["Alex (he/him)", "Alex (she/her)"]),
    (["Alex (hr): Hi.", "Alex (it): Hi."] * 2, ["Alex (hr)", "Alex (it)"] * 2),
    (["Alex: Hi.", "Alex (he/him): Hi."], ["Alex"] * 2),
    (["JO: Hi.", "JO (V.O.): Hi.", "JO (V.O.): Hi.", "JO (ANGRY): Hi."], ["JO"] * 4),
    (["Jo (Laughing): Hi.", "Jo (on phone): Hi.", "Jo (softly): Hi."], ["Jo"] * 3),
    (["Ann Lee: Hi.", "bo van dijk: Hi.", "Ann Lee: Hi."], ["Ann Lee", "bo van dijk", "Ann Lee"]),
    ([">> [Ann]\nHi.", "Hi.", ">> Hi.", "Hi."], ["Ann", "Ann", None, None]),
    (["- [Ann] Hi.\n- [Bo] Hi.", "Hi.", "Hi."], ["Ann", "Bo", None, None]),
    (["[Ann] Hi.", "Hi.", "Hi.", "[Ann] Hi.", "Hi."], ["Ann", None, None, "Ann", None]),
    (["- [Speaker 1] Hi.", "Hi.", "- Hi."], ["Speaker 1", "Speaker 1", None]),
])  # fmt: skip
def test_label_variants_give_the_expected_speakers(tmp_path, texts, expected):
    turns = parse_text(tmp_path / "a.srt", format_srt(texts)).turns
    assert [(turn.speaker, turn.text) for turn in turns] == [(name, "Hi.") for name in expected]


@pytest.mark.parametrize("texts", [
    ["PS: Call me.", "Fine.", "Good."],
    ["NASA: that is who called.", "Fine.", "Good."],
    ["Look: one.", "Look: two.", "Look: three.", "Fine."],
    ["Step 1: Mix.", "Step 2: Bake."],
    ["- [Laughs] No.", "Fine.", "Good."],
    ["[Music] la", "[Music] la", "a", "b", "c"],
])  # fmt: skip
def test_text_that_resembles_a_label_stays_text(tmp_path, texts):
    turns = parse_text(tmp_path / "a.srt", format_srt(texts)).turns
    assert [(turn.speaker, turn.text) for turn in turns] == [(None, text) for text in texts]


def test_a_clause_among_labeled_cues_stays_text(tmp_path):
    texts = ["Ann: Hi.", "Bo: Hi.", "the thing is: no.", "Ann: Hi."]
    turn = parse_text(tmp_path / "a.srt", format_srt(texts)).turns[2]
    assert (turn.speaker, turn.text) == (None, "the thing is: no.")


@pytest.mark.parametrize("identifiers", [
    ["interview_0", "interview_1", "interview_2"],
    ["Ann", "Bo", "Cy"],
    ["interview_0", "interview_0", "interview_1"],
    ["1", "2", "1", "2"],
    [f"cue-{number}" for number in range(20)] * 2,
])  # fmt: skip
def test_cue_ids_are_not_speakers(tmp_path, identifiers):
    cues = [
        f"{name}\n00:{second:02}.000 --> 00:{second:02}.500\nHi."
        for second, name in enumerate(identifiers)
    ]
    turns = parse_text(tmp_path / "a.vtt", "\n\n".join(["WEBVTT", *cues])).turns
    assert [turn.speaker for turn in turns] == [None] * len(identifiers)


def test_identifiers_are_never_speakers_in_a_corrected_transcript():
    cues, _ = read_cues(CASES_DIRECTORY / "speaker_as_cue_id.vtt")
    assert not convert_cues(list(cues.values()), True, "transcript.vtt", {}).has_speakers


def test_a_missing_speaker_is_reported_without_the_network(load_transcript):
    transcript = load_transcript({}, transcript=CASES_DIRECTORY / "missing_speaker.json")
    assert [turn.speaker is None for turn in transcript.turns] == [False, False, True] + [False] * 3
    assert "No speaker is known for 1 of 6 turns." in transcript.warnings
    assert not transcript.lacks_speaker_network  # or faces would replace the given names


def test_a_missing_speaker_is_assigned_by_channel(params, tmp_path):
    waveform = synthesize_voice(8) * (np.arange(8 * 16_000) // 32_000 % 2 == [[0], [1]])
    path = write_media(
        tmp_path / "a.wav", waveform=waveform, audio_codec="pcm_s16le", layout="stereo"
    )
    segments = [
        {"start": 2 * index, "end": 2 * index + 2, "text": "Hi", "speaker": name}
        for index, name in enumerate(["Ann", None, None, "Bo"])
    ]
    (tmp_path / "a.json").write_text(json.dumps(segments))
    transcript = find_transcript(
        Recording.open(path, tmp_path), None, None, params().transcription_config
    )
    assert [turn.speaker for turn in transcript.turns] == ["Ann", "Bo", "Ann", "Bo"]


@pytest.mark.xdist_group("voices")
def test_missing_speakers_are_assigned_by_voice(params, campplus, real_data, tmp_path):
    path = shutil.copy(real_data / "phone_call/sample.wav", tmp_path / "sample.wav")
    recording = Recording.open(path, tmp_path)
    reference = read_rttm(real_data / "phone_call/sample.rttm", path)
    reference = [turn for turn in reference if turn.end - turn.start > 1.5]
    expected = [turn.speaker for turn in reference]
    config = params(f"speakers.model={campplus}").transcription_config

    def assign_speakers(names):
        segments = [
            {"start": turn.start, "end": turn.end, "text": "Hi", "speaker": name}
            for turn, name in zip(reference, names, strict=True)
        ]
        (tmp_path / "a.json").write_text(json.dumps(segments))
        transcript = find_transcript(recording, tmp_path / "a.json", None, config)
        assert "assigned by voice" in " ".join(transcript.warnings)
        return [turn.speaker for turn in transcript.turns]

    assert len(set(expected[-2:])) == 2
    assert assign_speakers([*expected[:-2], None, None]) == expected
    with_new_speaker = [name if name == expected[0] else "Speaker 2" for name in expected]
    assert assign_speakers([expected[0]] + [None] * (len(expected) - 1)) == with_new_speaker


def test_rttm_speakers_equal_a_brute_force_count(load_transcript):
    rng = random.Random(0)
    segments = sorted(
        (rng.randrange(2000), rng.randrange(1, 40), rng.choice("abc")) for _ in range(120)
    )
    rttm = "".join(
        f"SPEAKER talk 1 {start / 10} {duration / 10} <NA> <NA> {name} <NA> <NA>\n"
        for start, duration, name in segments
    )

    def count_tenths(first, last):
        return Counter(
            name
            for start, duration, name in segments
            for tenth in range(start, start + duration)
            if first <= tenth < last
        )

    expected = []
    for first in range(0, 2000, 10):
        counts = count_tenths(first, first + 10) or count_tenths(first - 3, first + 13)
        expected.append(counts.most_common(1)[0][0] if counts else None)
    transcript = load_transcript({"talk.srt": format_srt(["Hi."] * 200), "talk.rttm": rttm})
    assert [turn[2] for turn in list_turns(transcript)] == expected
