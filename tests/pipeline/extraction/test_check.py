"""`merc check`."""

import pytest

from merc.errors import UserError
from merc.extraction.check import check_corpus
from tests.support.commands import call_cli
from tests.support.extraction import prepare_extraction_job, write_extract_directory, write_manifest
from tests.support.logs import watch_log_messages
from tests.support.media import synthesize_voice, write_media, write_talking_clip


def run_check(rows, tmp_path, params, *overrides):
    """Check a manifest of `rows`, and return the log output."""
    manifest = write_manifest(tmp_path / "m.csv", rows)
    lines = []
    with watch_log_messages(lines.append):
        check_corpus(params(f"data.root={manifest}", *overrides).extraction)
    return "\n".join(lines)


def test_check_reports_each_problem_with_its_utterance_id(params, tmp_path, tiny_roberta):
    clip = write_talking_clip(tmp_path / "valid.mp4")
    (tmp_path / "junk.mp4").write_bytes(b"junk" * 50)
    rows = [
        {"id": "correct", "media": clip, "text": "Hello", "start": 0.4, "end": 0.8, "lable": "x"},
        {"id": "early", "media": clip, "text": "Hello", "start": 0, "end": 0.4},
        {"id": "late", "media": clip, "text": "Hello", "start": 60, "end": 61},
        {"id": "call", "media": write_media(tmp_path / "call.m4a", waveform=synthesize_voice(120))},
        {"id": "junk", "media": tmp_path / "junk.mp4", "text": "Hello"},
        {"id": "missing", "media": tmp_path / "missing.mp4", "text": "Hello"},
    ]
    output = run_check(rows, tmp_path, params, f"text.model={tiny_roberta}")
    for expected in (
        "audio: past_end, such as late",
        "face: no_video, such as call",
        "text: no_text, such as call",
        "processing input), such as junk",
        "face: file_missing, such as missing",
        "'lable' is not used. Is it 'label'?",
        "Cost: 2.0 minutes of media",
    ):
        assert expected in output
    assert "correct" not in output
    assert "No problems" not in output


def test_check_rejects_a_wrong_media_path(params, tmp_path):
    with pytest.raises(UserError, match="1 of 1 audio files"):
        run_check([{"media": "videos/missing.mp4"}], tmp_path, params)


def test_check_counts_unreferenced_clips_and_implausible_times(params, tmp_path, tiny_roberta):
    path = write_media(tmp_path / "clips/talk.m4a", waveform=synthesize_voice(100))
    for name in ("stray.m4a", "STRAY.M4A", "._talk.m4a", "notes.txt"):
        (tmp_path / "clips" / name).touch()
    spans = {
        "correct": (0, 2, "How are you this morning?"),
        "fast": (2, 2.3, "This is far too much to be said in a third of a second."),
        "first": (3, 4, "Hello"),
        "second": (3, 4, "Hello again"),
        "long": (5, 95, "Yes."),
    }
    rows = [
        {"id": name, "media": path, "start": start, "end": end, "text": text}
        for name, (start, end, text) in spans.items()
    ]
    overrides = f"text.model={tiny_roberta}", "data.modalities=[text,audio]"
    output = run_check(rows, tmp_path, params, *overrides)
    for expected in (
        "2  stray clips that no row names, such as STRAY.M4A, stray.m4a",
        "1  lasts over a minute, such as long",
        "1  has far too few words for its time, such as long",
        "1  has more words than can be spoken in its time, such as fast",
        "2  shares its file and its span with another row, such as first, second",
    ):
        assert expected in output
    assert "correct" not in output


@pytest.mark.parametrize(("labels", "message"), [
    ({"train": "ab", "dev": "ab", "test": "a"}, None),
    ({"train": "ab", "test": "ab"}, "dev split has no labelled utterance"),
    ({"train": "ab", "dev": "aa", "test": "ab"}, "dev split has only the label 'a'"),
    ({"train": "ab", "dev": "ab", "test": "ac"}, "test split has 'c', which train lacks"),
])  # fmt: skip
def test_check_and_train_reject_an_untrainable_corpus(
    params, tmp_path, tiny_roberta, labels, message
):
    rows = [
        {"dialogue": split, "split": split, "text": f"{split} {label}", "label": label}
        for split, split_labels in labels.items()
        for label in split_labels
    ]
    overrides = f"text.model={tiny_roberta}", "data.modalities=[text]"
    if message is None:
        assert "No problems found" in run_check(rows, tmp_path, params, *overrides)
        return
    with pytest.raises(UserError, match=message):
        run_check(rows, tmp_path, params, *overrides)
    write_extract_directory(
        params(f"data.root={tmp_path / 'm.csv'}", *overrides), tmp_path / "features"
    )
    with pytest.raises(UserError, match=message):
        call_cli("train", tmp_path / "features", "--out", tmp_path / "runs")


def test_times_in_milliseconds_are_rejected_before_extraction(params, tmp_path):
    path = write_media(tmp_path / "talk.m4a", waveform=synthesize_voice(5))
    rows = [{"media": path, "start": start, "end": start + 900} for start in range(0, 4000, 1000)]
    message = r"4 of 4 sampled rows .* past .* lasts 5\.\d s.*milliseconds"
    with pytest.raises(UserError, match=message):
        run_check(rows, tmp_path, params)
    with pytest.raises(UserError, match=message):
        prepare_extraction_job(rows, "audio", params())
