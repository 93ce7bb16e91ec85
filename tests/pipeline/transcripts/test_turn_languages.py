import pandas as pd
import pytest

from tests.support.media import CASES_DIRECTORY
from tests.support.transcripts import format_srt

ENGLISH = ["Could you tell me when the pain started?", "Okay.", "Ross?", "And where does it hurt?"]
GERMAN = "Es hat gestern Abend nach dem Essen angefangen, und es wird nicht besser."


@pytest.fixture
def detect_languages(load_transcript):
    def detect(texts):
        return [turn.language for turn in load_transcript({"talk.srt": format_srt(texts)}).turns]

    return detect


def test_late_language_switch_is_detected(load_transcript):
    turns = load_transcript({}, transcript=CASES_DIRECTORY / "two_languages.srt").turns
    expected = ["de" if turn.text.startswith("Am Tag") else "en" for turn in turns]
    assert [turn.language for turn in turns] == expected


@pytest.mark.parametrize(("text", "code"), [(GERMAN, "de"), ("我们回家吧。", "zh")])
def test_short_english_turns_stay_english_between_foreign_ones(detect_languages, text, code):
    texts = [turn for english in ENGLISH for turn in (english, text)]
    assert detect_languages(texts) == ["en", code] * len(ENGLISH)


def test_short_turns_of_a_foreign_conversation_take_its_language(detect_languages):
    assert detect_languages([GERMAN, "Okay.", "Anna?", GERMAN]) == ["de"] * 4


def test_all_meld_turns_are_detected_as_english(detect_languages, real_data):
    texts = pd.read_csv(real_data / "meld/test_sent_emo.csv")["Utterance"].tolist()
    assert set(detect_languages(texts)) == {"en"}
