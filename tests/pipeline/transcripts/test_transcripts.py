"""Finding and parsing a recording's transcript, and segmenting words into turns."""

from fractions import Fraction

import av
import pytest
from hypothesis import given
from hypothesis import strategies as st

from merc.errors import UserError
from merc.media.recording import Recording
from merc.speech.discovery import find_transcript, to_utterances
from merc.transcripts.phrases import merge_clauses, split_into_clauses, split_into_phrases
from merc.transcripts.subtitles import read_subtitles, to_webvtt
from merc.transcripts.turns import Transcript, Turn, Word
from tests.support.media import synthesize_voice, write_media
from tests.support.transcripts import list_turns

SRT = """1
00:00:00,500 --> 00:00:01,500
ANN: Hello,
<i>you</i> there.

2
00:00:02,000 --> 00:00:03,250
BO: 1 < 2 & <script>
"""
EXPECTED_TURNS = [(0.5, 1.5, "ANN", "Hello, you there."), (2, 3.25, "BO", "1 < 2 & <script>")]
VTT = """WEBVTT - a title

NOTE written by hand
over two lines

first
00:00.500 --> 00:01.500 align:start
<v.loud ANN>Hello, <00:01.000><c.red>you</c> there.</v>

00:02.000 --> 00:03.250
<v BO>1 &lt; 2 &amp; &lt;script&gt;
"""
TABLE = (
    "Talk\n\nStart;End;Speaker;Text\n0,5;1,5;ANN;Hello, you there.\n0:02;3,25;BO;1 < 2 & <script>\n"
)
STM = ";; note\ntalk 1 ANN 0.5 1.5 <o,f0> Hello, you there.\ntalk 1 BO 2 3.25 1 < 2 & <script>\n"


@pytest.fixture
def load_turns(tmp_path, params):
    """Return a function that writes `files` beside a recording and lists its turns."""
    audio_path = write_media(tmp_path / "talk.m4a", waveform=synthesize_voice(4))

    def load(files, media_path=audio_path, transcript_path=None):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        recording = Recording.open(media_path, tmp_path / "cache")
        return list_turns(
            find_transcript(recording, transcript_path, None, params().transcription_config)
        )

    return load


def format_numbered_srt(texts):
    return "".join(
        f"{index + 1}\n00:00:0{index},000 --> 00:00:0{index + 1},000\n{text}\n\n"
        for index, text in enumerate(texts)
    )


@pytest.mark.parametrize(("name", "content"), [
    ("talk.srt", SRT), ("TALK.SRT", SRT.replace("\n", "\r\n").encode("utf-16")),
    ("talk.en.srt", "My talk\n\n" + SRT.replace(",5", ".5").replace("\n\n", "\n")),
    ("talk.srt", SRT.replace("\n", "\n\n")), ("talk.m4a.vtt", "\ufeff" + VTT),
    ("talk.csv", TABLE), ("talk.stm", STM),
])  # fmt: skip
def test_sidecars_in_every_format_give_the_same_turns(load_turns, name, content):
    assert load_turns({name: content}) == EXPECTED_TURNS


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["Look: it works.", "Fine."], [(None, "Look: it works."), (None, "Fine.")]),
        (
            ["Ann: Hi.", "Dr. Bo: At 5:30?", "Yes."],
            [("Ann", "Hi."), ("Dr. Bo", "At 5:30?"), (None, "Yes.")],
        ),
        (["- Go.\n- No."], [(None, "Go."), (None, "No.")]),
        (["- ANN: Go.\n- BO: No."], [("ANN", "Go."), ("BO", "No.")]),
        (
            ["[SPEAKER_00]: Hi", "[door slams]", "♪ la la ♪", "-5 today"],
            [("SPEAKER_00", "Hi"), (None, "-5 today")],
        ),
        (["<v Ann>Go.</v> <v Bo>NOTE: no.</v>"], [("Ann", "Go."), ("Bo", "NOTE: no.")]),
        (["<v\xa0Ann>Go."], [("Ann", "Go.")]),
        (["1984", "=1+1"], [(None, "1984"), (None, "=1+1")]),
    ],
)
def test_cue_text_is_split_into_speakers_and_utterances(load_turns, texts, expected):
    assert [turn[2:] for turn in load_turns({"talk.srt": format_numbered_srt(texts)})] == expected


def test_rttm_assigns_speakers_only_to_unlabeled_turns_that_it_overlaps(load_turns):
    segments = [("talk", 0, 0.3, "a"), ("talk", 0.3, 0.8, "b"), ("other", 0, 4, "c")]
    rttm = "".join(
        f"SPEAKER {file_id} 1 {start} {duration} <NA> <NA> {speaker} <NA> <NA>\n"
        for file_id, start, duration, speaker in segments
    )
    turns = load_turns(
        {"talk.srt": format_numbered_srt(["Hi", "ANN: Hi", "Hi"]), "talk.rttm": rttm}
    )
    assert [turn[2] for turn in turns] == ["b", "ANN", None]


def test_corpus_manifest_is_filtered_to_the_recording(load_turns, tmp_path):
    rows = "dialogue,start,end,text,media\nx,0,1,No,b.mp4\ny,1,,Mine,talk.m4a\ny,3,4,Too,talk.m4a\n"
    assert load_turns({"all.csv": rows}, transcript_path=tmp_path / "all.csv") == [
        (1, 3, None, "Mine"),
        (3, 4, None, "Too"),
    ]


@pytest.mark.parametrize("suffix", ["mkv", "mp4"])
def test_embedded_subtitle_track_gives_speakers_text_and_times(load_turns, tmp_path, suffix):
    path = tmp_path / f"film.{suffix}"
    with av.open(str(tmp_path / "talk.m4a")) as source, av.open(str(path), "w") as output:
        audio = output.add_stream_from_template(source.streams.audio[0])
        track = output.add_mux_stream("subrip" if suffix == "mkv" else "mov_text")
        track.time_base = Fraction(1, 1000)
        for start, text in ((500, b"ANN: Hello,\nyou."), (2000, b"BO: Yes?")):
            packet = av.Packet(text if suffix == "mkv" else len(text).to_bytes(2) + text)
            packet.stream = track
            packet.time_base = Fraction(1, 1000)
            packet.pts = start
            packet.dts = start
            packet.duration = 1000
            output.mux(packet)
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = audio
            output.mux(packet)
    turns = load_turns({}, path)
    assert [turn[2:] for turn in turns] == [("ANN", "Hello, you."), ("BO", "Yes?")]
    assert [turn[0] for turn in turns] == pytest.approx([0.5, 2], abs=0.07)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "talk.srt",
            SRT.replace("00:00:03,250", "00:00:01,000"),
            "talk.srt, row 7: the cue ends at 1 s",
        ),
        ("talk.srt", SRT.replace("00:00:03,250", "00:00:xx"), "row 7: write the times"),
        ("talk.srt", SRT.replace("02,000 -->", "02,000 -"), "row 6: cue 2 has no line"),
        (
            "talk.srt",
            SRT.replace("00:00:02,000 --> 00:00:03,250\n", ""),
            "row 6: cue 2 has no line of times",
        ),
        ("talk.srt", "Just prose.", "has no cue"),
        ("talk.ttml", "Just prose.", "talk.ttml is in an unknown format"),
        ("talk.eaf", "<a>\n<b></a>", "talk.eaf, row 2: this is not XML"),
        ("talk.TextGrid", '"ooTextFile"\n"TextGrid"\n0\n"4"', "row 4: a number is missing"),
        ("talk.srt", SRT.replace("you", "é").encode("cp1252"), "row 4: this is not UTF-8"),
        ("talk.csv", "start,text,speaker\n1,a,A\n,b,B\n", "row 3: start is empty"),
        ("talk.rttm", "SPEAKER talk 1 soon 1 <NA> <NA> a", "talk.rttm, row 1: start is 'soon'"),
    ],
)
def test_parse_error_names_the_file_and_row(load_turns, name, content, message):
    with pytest.raises(UserError, match=message):
        load_turns({name: content})


TEXTS = st.text("ab <>&-:;/=é1", min_size=1).map(lambda text: " ".join(f"{text}w".split()))


@given(st.lists(st.tuples(st.integers(0, 10**7), TEXTS, TEXTS), max_size=5))
def test_webvtt_round_trips(tmp_path_factory, turn_fields):
    turns = [
        Turn(start_ms / 1000, (start_ms + 5) / 1000, text, speaker)
        for start_ms, text, speaker in sorted(turn_fields)
    ]
    path = tmp_path_factory.getbasetemp() / "written.vtt"
    path.write_text(to_webvtt(turns, 0), encoding="utf-8")
    assert read_subtitles(path).turns == turns


def segment_words(texts, starts, get_speaker=lambda clause: None):
    """Return the text of each turn, for words of 0.5 s that begin at `starts`."""
    words = [Word(start, start + 0.5, text) for start, text in zip(starts, texts, strict=True)]
    turns = []
    for phrase in split_into_phrases(words):
        clauses = split_into_clauses(phrase)
        turns += merge_clauses(clauses, [get_speaker(clause) for clause in clauses])
    return [turn.text for turn in turns]


def test_words_are_split_at_sentence_ends_pauses_and_speaker_changes():
    texts = [" Hi", " Mr.", " Bo.", " Well", " then", " yes,", " and", " so", "", " [Music]"]
    starts = [0, 0.5, 1, 1.5, 3, 3.5, 4, 4.5, 5, 9]
    turn_texts = segment_words(texts, starts, lambda clause: clause[0].start < 4)
    assert turn_texts == ["Hi Mr. Bo.", "Well", "then yes,", "and so", None]
    assert segment_words(texts, starts)[2] == "then yes, and so"


@pytest.mark.parametrize("sentences", [["你好。", "还有牛奶吗?", "没有了！"], ["ठीक।", "हाँ।"]])
def test_words_are_split_at_non_latin_sentence_terminators(sentences):
    words = [word for text in sentences for word in (*text[:-2], text[-2:])]
    assert segment_words(words, [index / 2 for index in range(len(words))]) == sentences


def test_long_transcript_is_split_into_equal_dialogues(tmp_path):
    turns = [Turn(second, second + 1, "a") for second in range(3002)]
    utterances = to_utterances(Transcript(turns, ""), tmp_path, "day")
    dialogues = [utterance.dialogue for utterance in utterances]
    assert dialogues == ["day part 1"] * 1501 + ["day part 2"] * 1501
