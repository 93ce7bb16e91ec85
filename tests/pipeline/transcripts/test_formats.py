"""Reading the transcripts of other tools, and checking exports with independent readers."""

import json
import shutil

import av
import pympi
import pysubs2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from praatio import textgrid

from merc.errors import UserError
from merc.media.recording import Recording
from merc.speech.discovery import find_transcript
from merc.transcripts.elan import to_eaf
from merc.transcripts.formats import read_transcript
from merc.transcripts.language import detect_language
from merc.transcripts.nist import read_rttm, to_rttm
from merc.transcripts.praat import to_textgrid
from merc.transcripts.tiers import build_tiers
from merc.transcripts.turns import Turn
from tests.support.media import CASES_DIRECTORY, synthesize_voice, write_media
from tests.support.transcripts import format_srt, list_turns, parse_text

KETTLE = "The kettle is on."
MILK = "Is there any milk?"
TEAMS_TURNS = [(0, 1.25, "Ida", KETTLE), (2.04, 3.07, "Olaf", MILK), (4.09, 4.61, "Ida", "No.")]
ASS_TURNS = [(1, 2.5, "Ida", KETTLE), (3, 4.5, "Olaf", MILK)]
EXPECTED_TURNS = {
    "rolling.vtt": [(0.5, 2.5, None, "the kettle is on"), (2.5, 4.5, None, "is there any milk")],
    "word_highlight.srt": [(1, 2.58, "SPEAKER_00", "The ferry leaves at noon.")],
    "teams_unpadded.vtt": TEAMS_TURNS,
    "teams_unpadded_silent.vtt": TEAMS_TURNS[:2],
    "display_names.vtt": [
        (1, 2, "Berg, Ida", KETTLE), (3, 4, "Olaf van der Dahl", MILK), (5, 6, "Berg, Ida", "No.")
    ],
    "names_in_brackets.srt": [
        (0, 4, "Ida Berg", KETTLE), (4, 8, "Olaf Dahl", MILK),
        (8, 12, "Ida Berg", "I am afraid not."),
    ],
    "label_cues.vtt": [(2, 4, "S01", KETTLE)],
    "whisper.tsv": [(0, 2.4, None, KETTLE), (2.4, 4.5, None, '"Milk," she said.')],
    "whisper_segments.json": [(0, 1.5, None, "One.")],
    "captions.ass": ASS_TURNS,
    "captions.sbv": [(1, 2.5, None, KETTLE), (3, 4.5, None, MILK)],
    "strike_tag.srt": [(1, 2, None, "It costs ten five.")],
    "one_reversed_cue.srt": [(1, 2, None, KETTLE), (4, 5, None, MILK)],
}  # fmt: skip


def read_file(path, **options):
    return read_transcript(path, path.with_name("talk.mp4"), **options)


@pytest.fixture
def find_for_recording(tmp_path, params):
    """Return a function that creates a recording in `tmp_path` and finds its transcript."""

    def find(media_name="talk.m4a", transcript_path=None, rttm_path=None):
        media_path = tmp_path / media_name
        if not media_path.exists():
            write_media(media_path, waveform=synthesize_voice(12))
        recording = Recording.open(media_path, tmp_path / "cache")
        return find_transcript(recording, transcript_path, rttm_path, params().transcription_config)

    return find


@pytest.mark.parametrize("name", EXPECTED_TURNS)
def test_sidecar_of_each_format_gives_the_expected_turns(find_for_recording, tmp_path, name):
    shutil.copy(CASES_DIRECTORY / name, tmp_path / f"talk{(CASES_DIRECTORY / name).suffix}")
    assert list_turns(find_for_recording()) == EXPECTED_TURNS[name]


def test_reversed_cue_warning_names_the_file_and_row():
    (warning,) = read_file(CASES_DIRECTORY / "one_reversed_cue.srt").warnings
    assert "one_reversed_cue.srt, row 6: the cue ends at 2.99 s" in warning


@pytest.mark.parametrize(("texts", "expected"), [
    (["Ida | Fjord AS: Hi.", "Olaf (he/him): Yes."], [("Ida | Fjord AS", "Hi."), ("Olaf", "Yes.")]),
    (["王芳：你好。", "李明：好。"], [("王芳", "你好。"), ("李明", "好。")]),
    (["[Ida Berg] Hi.", "[Olaf] Yes."], [("Ida Berg", "Hi."), ("Olaf", "Yes.")]),
    (["IDA:", "Hi.", "Yes."], [("IDA", "Hi."), (None, "Yes.")]),
    (["No.", "No.", "No."], [(None, "No.")] * 3),
    (["He said:", "(laughs) go."], [(None, "He said:"), (None, "(laughs) go.")]),
    (["It is like this, you see: no."], [(None, "It is like this, you see: no.")]),
    (["One", "One\ntwo", "two\nthree"], [(None, "One"), (None, "two"), (None, "three")]),
])  # fmt: skip
def test_srt_labels_and_repeated_lines_are_distinguished_from_text(tmp_path, texts, expected):
    turns = parse_text(tmp_path / "a.srt", format_srt(texts)).turns
    assert [(turn.speaker, turn.text) for turn in turns] == expected


def test_times_in_seconds_are_not_read_as_milliseconds(tmp_path):
    content = "WEBVTT\n\n00:00:01.250 --> 00:00:02.40\nHi\n"
    assert list_turns(parse_text(tmp_path / "a.vtt", content)) == [(1.25, 2.4, None, "Hi")]
    assert list_turns(parse_text(tmp_path / "a.tsv", "start\tend\ttext\n1\t3\tHi\n")) == [
        (1, 3, None, "Hi")
    ]


@pytest.mark.parametrize("content", [
    {"segments": [{"start": 1, "end": 2.5, "text": " Hi", "speaker": "A", "words": []}]},
    {"transcription": [{"offsets": {"from": 1000, "to": 2500}, "text": " Hi", "speaker": "A"}]},
    {"chunks": [{"timestamp": [1, 2.5], "text": " Hi", "speaker": "A"}]},
])  # fmt: skip
def test_json_of_each_asr_tool_is_read(tmp_path, content):
    assert list_turns(parse_text(tmp_path / "a.json", json.dumps(content))) == [(1, 2.5, "A", "Hi")]


def test_ttml_written_by_pysubs2_is_read(tmp_path):
    pysubs2.load(str(CASES_DIRECTORY / "captions.ass")).save(str(tmp_path / "a.ttml"))
    assert list_turns(read_file(tmp_path / "a.ttml")) == EXPECTED_TURNS["captions.sbv"]


def test_embedded_ass_track_keeps_its_speaker_names(find_for_recording, tmp_path):
    audio_path = write_media(
        tmp_path / "sound.flac", waveform=synthesize_voice(5), audio_codec="flac"
    )
    with av.open(str(tmp_path / "film.mkv"), "w") as output:
        sources = [av.open(str(path)) for path in (audio_path, CASES_DIRECTORY / "captions.ass")]
        streams = [output.add_stream_from_template(source.streams[0]) for source in sources]
        for source, stream in zip(sources, streams, strict=True):
            for packet in filter(lambda packet: packet.size, source.demux()):
                packet.stream = stream
                output.mux(packet)
    assert list_turns(find_for_recording("film.mkv")) == ASS_TURNS


def test_rttm_and_stm_accept_names_with_spaces(find_for_recording, tmp_path):
    transcript = find_for_recording(
        "interview 2.m4a", CASES_DIRECTORY / "two_lines.srt", CASES_DIRECTORY / "interview 2.rttm"
    )
    assert [turn.speaker for turn in transcript.turns] == ["ida", "olaf"]
    stm = "my talk 1 Ida Berg 1 2 Hi 3 4\n"
    assert list_turns(parse_text(tmp_path / "a.stm", stm)) == [(1, 2, "Ida Berg", "Hi 3 4")]


@pytest.mark.parametrize(("name", "message"), [
    ("talk.txt", r"talk\.txt is in an unknown format.*give the \.eaf"),
    ("talk.docx", r"talk\.docx is in an unknown format.*SRT"),
    ("talk.json", r"talk\.json, row 1: this is not JSON"),
])  # fmt: skip
def test_unknown_format_error_names_the_file(find_for_recording, tmp_path, name, message):
    with pytest.raises(UserError, match=message):
        find_for_recording(
            transcript_path=shutil.copy(CASES_DIRECTORY / "elan_export.txt", tmp_path / name)
        )


@pytest.mark.parametrize(("text", "language"), [
    ("Der Kessel ist an. Gibt es noch Milch? Nein, leider nicht.", "de"),
    ("水壶开着。还有牛奶吗？恐怕没有了。", "zh"),
    ("The kettle is on. Is there any milk? I am afraid not.", "en"),
    ("No. Si. Ja.", None),
])  # fmt: skip
def test_detect_language_identifies_text_of_sufficient_length(text, language):
    assert detect_language([text, None]) == language


SPEAKERS = st.sampled_from([None, "Ann", 'Bo "B" <é>', "Ann emotion"])
TEXTS = st.text('ab "<&=![1é好', min_size=1).map(lambda text: " ".join(f"w{text}".split()))


def build_turn(start_ms, duration_ms, speaker, text):
    return Turn(start_ms / 1000, (start_ms + duration_ms) / 1000, text, speaker)


TURNS = st.builds(
    build_turn, st.integers(0, 5000), st.integers(1, 3000), SPEAKERS, st.none() | TEXTS
)


def read_with_pympi(path):
    """Return the start, end, text and emotion of each annotation in an EAF file."""
    eaf = pympi.Eaf(str(path))
    annotations = []
    for speech_tier in eaf.get_tier_names():
        for emotion_tier in eaf.get_child_tiers_for(speech_tier):
            for start, end, emotion, text in eaf.get_ref_annotation_data_for_tier(emotion_tier):
                annotations.append((start / 1000, end / 1000, text, emotion))
    return annotations


def read_with_praatio(path):
    """Return the start, end, text and emotion of each interval in a TextGrid file."""
    tiers = textgrid.openTextgrid(str(path), False, "error").tiers
    annotations = []
    for speech_tier, emotion_tier in zip(tiers[::2], tiers[1::2], strict=False):
        for speech, emotion in zip(speech_tier.entries, emotion_tier.entries, strict=True):
            annotations.append((*speech, emotion.label))
    return annotations


@given(st.lists(TURNS, max_size=6))
def test_pympi_and_praatio_read_every_exported_turn_and_emotion(tmp_path_factory, turns):
    directory = tmp_path_factory.getbasetemp()
    emotions = [f"e{index}" for index in range(len(turns))]
    tiers = build_tiers(turns, emotions, 6)
    expected = sorted(
        (turn.start, turn.end, turn.text or "[speech without words]", emotion)
        for turn, emotion in zip(turns, emotions, strict=True)
    )
    (directory / "a.eaf").write_text(to_eaf(tiers, "a.mp4"), encoding="utf-8")
    assert sorted(read_with_pympi(directory / "a.eaf")) == expected
    (directory / "a.TextGrid").write_text(to_textgrid(tiers, 6), encoding="utf-8")
    assert sorted(read_with_praatio(directory / "a.TextGrid")) == expected


@pytest.mark.parametrize("suffix", ["eaf", "TextGrid"])
def test_exported_tiers_round_trip(tmp_path, suffix):
    turns = [Turn(0, 2, 'Say "1"!', "Ann"), Turn(1, 3, None, "Ann"), Turn(4, 5, "好", None)]
    tiers = build_tiers(turns, ["joy", None, "joy"], 6)
    content = to_eaf(tiers, None) if suffix == "eaf" else to_textgrid(tiers, 6)
    assert parse_text(tmp_path / f"a.{suffix}", content).turns == turns


def test_pyannote_reads_exported_rttm(tmp_path):
    from pyannote.database.util import load_rttm

    turns = [Turn(0.5, 2, "Hi", "Speaker 1"), Turn(3, None, "Yes", "Bo"), Turn(3, 4, "?")]
    (tmp_path / "a.rttm").write_text(to_rttm(turns, "my talk", 6))
    tracks = load_rttm(tmp_path / "a.rttm")["my_talk"].itertracks(yield_label=True)
    assert [(*span, speaker) for span, _, speaker in tracks] == [
        (0.5, 2, "Speaker_1"),
        (3, 6, "Bo"),
    ]
    assert len(read_rttm(tmp_path / "a.rttm", tmp_path / "my talk.mp4", True)) == 2


def test_eaf_written_by_pympi_is_read(tmp_path):
    eaf = pympi.Eaf()
    path = tmp_path / "a.eaf"
    eaf.add_linguistic_type("tx", "Symbolic_Association", False)
    for tier, speaker, start, end, text in (
        ("A", "Ida", 1000, 2500, KETTLE),
        ("Olaf", None, 3000, 4500, MILK),
    ):
        eaf.add_tier(tier, part=speaker)
        eaf.add_annotation(tier, start, end, text)
    eaf.add_tier("German", "tx", parent="A", part="Ida")
    eaf.add_ref_annotation("German", "A", 1500, "Der Kessel ist an.")
    eaf.to_file(str(path))
    transcript = read_file(path)
    assert list_turns(transcript) == ASS_TURNS
    assert "German" in transcript.warnings[0]
    assert list_turns(read_file(path, tier_names=["german"])) == [
        (1, 2.5, "Ida", "Der Kessel ist an.")
    ]
    eaf.add_tier("hands", part="Ida")
    eaf.add_annotation("hands", 0, 900, "points")
    eaf.to_file(str(path))
    with pytest.raises(UserError, match=r"unclear which tiers.*hands.*speech\.tiers"):
        read_file(path)


@pytest.mark.parametrize("text_format", ["long_textgrid", "short_textgrid"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_textgrid_written_by_praatio_is_read(tmp_path, text_format, encoding):
    grid = textgrid.Textgrid(0, 6)
    path = tmp_path / "a.textgrid"
    grid.addTier(textgrid.PointTier("beats", [(1, "x")], 0, 6))
    grid.addTier(textgrid.IntervalTier("Ida - words", [(1, 2, "The"), (2, 2.5, "kettle")], 0, 6))
    grid.addTier(textgrid.IntervalTier("Ida - phones", [(1, 2, "ð")], 0, 6))
    grid.save(str(path), text_format, True)
    path.write_bytes(path.read_text("utf-8").encode(encoding))
    assert list_turns(read_file(path)) == [(1, 2.5, "Ida", "The kettle")]
