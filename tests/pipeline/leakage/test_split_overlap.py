"""Tests of the leakage check for clips and dialogues that occur in two splits."""

import shutil
from unittest import mock

import pytest

from merc.errors import UserError, log
from tests.support.commands import call_cli
from tests.support.extraction import write_extract_directory, write_manifest
from tests.support.media import synthesize_voice, write_media

DIALOGUES = [
    ["Where did you leave the keys?", "On the shelf beside the kitchen door.", "Yes."],
    ["The train was late again this morning.", "Yes.", "You could always take your bicycle."],
    ["Yes.", "I never said anything about a wedding.", "But everybody heard you yesterday!"],
    ["Yes.", "Thank you very much."],
]
SPLITS = ["train", "train", "dev", "test"]
OVERLAP_PHRASE = "utterances have the clips or words of another split"


def create_rows(dialogues, splits):
    return [
        {"dialogue": f"d{index}", "text": text, "label": "ab"[turn % 2], "split": split}
        for index, (lines, split) in enumerate(zip(dialogues, splits, strict=True))
        for turn, text in enumerate(lines)
    ]


@pytest.fixture(params=["check", "extract"])
def check_overlap(request, params, tiny_roberta, tmp_path):
    """Return a function that checks or extracts `rows`, and returns the overlap warnings."""

    def run_command(rows, *overrides):
        manifest = write_manifest(tmp_path / "m.csv", rows)
        settings = [f"text.model={tiny_roberta}", "data.modalities=[text,audio]", *overrides]
        with mock.patch.object(log, "warning") as log_warning:
            if request.param == "check":
                call_cli("check", manifest, *(f"--set={setting}" for setting in settings))
            else:
                write_extract_directory(
                    params(f"data.root={manifest}", *settings), tmp_path / "features"
                )
        warnings = [str(logged.args[0]) for logged in log_warning.call_args_list]
        return [warning for warning in warnings if OVERLAP_PHRASE in warning]

    return run_command


@pytest.mark.parametrize("duplicate", [
    DIALOGUES[0],
    [line.upper().rstrip("?.") for line in DIALOGUES[0]],
    ["Hello.", *DIALOGUES[0]],
    DIALOGUES[2],
], ids=["verbatim", "other case and punctuation", "extra line", "copy of dev"])  # fmt: skip
def test_dialogue_duplicated_in_test_is_rejected_unless_allowed(check_overlap, duplicate):
    rows = create_rows([*DIALOGUES, duplicate], [*SPLITS, "test"])
    with pytest.raises(UserError, match=r"m\.csv, 'd4_0' repeats dialogue 'd[02]'"):
        check_overlap(rows)
    (warning,) = check_overlap(rows, "data.max_repeated_share=1")
    assert warning.endswith(f"test {OVERLAP_PHRASE}, as in 'd4'.")


def test_short_common_lines_are_not_overlap(check_overlap):
    dialogues = [*DIALOGUES, ["Yes."], ["Yes."], DIALOGUES[3]]
    assert check_overlap(create_rows(dialogues, [*SPLITS, "train", "dev", "train"])) == []


def test_clip_duplicated_under_another_name_is_rejected(check_overlap, tmp_path):
    rows = create_rows(DIALOGUES, SPLITS)
    for index, row in enumerate(rows):
        waveform = synthesize_voice(0.2, pitch=100 + index)
        path = tmp_path / f"{index}.wav"
        row["media"] = write_media(path, waveform=waveform, audio_codec="pcm_s16le")
    assert check_overlap(rows) == []
    shutil.copy(rows[1]["media"], rows[-1]["media"])
    with pytest.raises(UserError, match="'d3_1' repeats dialogue 'd0' of train"):
        check_overlap(rows)


def test_splits_may_share_a_recording_but_not_a_segment(check_overlap, tmp_path):
    recording = write_media(tmp_path / "call.m4a", waveform=synthesize_voice(12))
    rows = [
        row | {"media": recording, "start": index, "end": index + 1.1}
        for index, row in enumerate(create_rows(DIALOGUES, SPLITS))
    ]
    assert check_overlap(rows) == []
    with pytest.raises(UserError, match="'d3_0' repeats dialogue 'd1' of train"):
        check_overlap([*rows[:-1], rows[-1] | {"start": 4.2, "end": 4.9}])


def test_overlap_in_the_official_meld_splits_is_only_a_warning(real_data, tiny_roberta):
    output = call_cli(
        "check", real_data / "meld", "--modalities=text", f"--set=text.model={tiny_roberta}"
    )
    assert f"of 2,610 test {OVERLAP_PHRASE}" in output
