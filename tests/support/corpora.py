"""Writes miniature corpora in the real layouts, with real media and the known defects."""

import csv
import pickle
import shutil
import tarfile

import cv2
import numpy as np

from merc.corpora.ferplus import EXPRESSIONS, IMAGE_DIRECTORIES
from tests.support.media import read_demo_frames, synthesize_voice, write_media, write_talking_clip

MELD_CLIP_DIRECTORIES = {
    "train": "train_splits",
    "dev": "dev_splits_complete",
    "test": "output_repeated_splits_test",
}
MELD_HEADER = (
    "Sr No.,Utterance,Speaker,Emotion,Sentiment,Dialogue_ID,Utterance_ID,Season,Episode,"
    "StartTime,EndTime"
)
# (dialogue, utterance) ids. Both restart and have gaps, and some dialogues have one utterance.
MELD_ROWS = {
    "train": [(0, 0), (0, 1), (0, 10), (0, 3), (2, 0), (125, 2), (125, 3)],
    "dev": [(0, 0), (0, 1), (110, 6), (110, 7)],
    "test": [(0, 0), (0, 1), (0, 2), (155, 3)],
}


def write_csv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def write_meld(root):
    """Write an unpacked MELD with corrupt, missing, duplicate and unlisted clips."""
    variant = 0
    for split, id_pairs in MELD_ROWS.items():
        rows = [MELD_HEADER.split(",")]
        clip_directory = root / MELD_CLIP_DIRECTORIES[split]
        for dialogue_id, utterance_id in id_pairs:
            variant += 1
            labels = [("joy", "positive"), ("anger", "negative")][variant % 2]
            text = f"It\x92s line {variant}, isn\x92t it?"
            speaker = f"Role {utterance_id % 2}"
            times = ["00:16:16,059", "0:16:16,859"]
            rows.append([variant, text, speaker, *labels, dialogue_id, utterance_id, 1, 1, *times])
            write_talking_clip(clip_directory / f"dia{dialogue_id}_utt{utterance_id}.mp4", variant)
        write_csv(root / f"{split}_sent_emo.csv", rows)
        (clip_directory / "._dia0_utt0.mp4").write_bytes(b"\0\5\26\7")
        write_talking_clip(clip_directory / "dia999_utt0.mp4")
    corrupt_clip = root / "train_splits/dia125_utt3.mp4"
    corrupt_clip.write_bytes(corrupt_clip.read_bytes()[:2000])
    (root / "dev_splits_complete/dia110_utt7.mp4").unlink()
    test_directory = root / MELD_CLIP_DIRECTORIES["test"]
    write_talking_clip(test_directory / "dia0_utt1.mp4", 20, seconds=2)
    write_talking_clip(test_directory / "final_videos_testdia0_utt1.mp4", 21)
    write_talking_clip(test_directory / "final_videos_testdia0_utt2.mp4", 22, seconds=2)
    write_media(
        test_directory / "dia155_utt3.mp4",
        read_demo_frames(0, 1),
        synthesize_voice(0.02),
        fps=25,
        sample_rate=48_000,
    )
    return root


def pack_meld(source_directory, output_directory):
    """Pack the result of `write_meld` into nested archives, as in the MELD download."""
    staging_directory = output_directory / "MELD.Raw"
    staging_directory.mkdir(parents=True)
    for split, name in MELD_CLIP_DIRECTORIES.items():
        with tarfile.open(staging_directory / f"{split}.tar.gz", "w:gz") as archive:
            archive.add(source_directory / name, name)
            if split == "train":
                archive.add(source_directory / "train_sent_emo.csv", "train_sent_emo.csv")
            else:
                shutil.copy(source_directory / f"{split}_sent_emo.csv", staging_directory)
    with tarfile.open(output_directory / "MELD.Raw.tar.gz", "w:gz") as archive:
        archive.add(staging_directory, "MELD.Raw")
    shutil.rmtree(staging_directory)
    return output_directory


IEMOCAP_DIALOGUES = [
    "Ses01F_impro01",
    "Ses02M_script01_1",
    "Ses03M_impro05a",
    "Ses04F_impro02",
    "Ses05M_script01_1b",
]
# As in the release, each actor's turns are listed together, not in time order.
IEMOCAP_TURNS = [
    ("F000", 0.0, "neu"),
    ("F001", 0.8, "exc"),
    ("F002", 1.6, "xxx"),
    ("M000", 0.4, "fru"),
    ("M001", 1.2, "hap"),
]


def write_iemocap(root):
    """Write five sessions of one dialogue each. Session 4 has no audio file per turn."""
    for number, name in enumerate(IEMOCAP_DIALOGUES, start=1):
        session = root / "IEMOCAP_full_release" / f"Session{number}"
        labels = ["% [START_TIME - END_TIME] TURN_NAME EMOTION [V, A, D]", ""]
        transcript = ["M: Mm-hm.", f"{name}_MXX0 [000.1000-000.2000]: Aside."]
        for index, (turn, start, code) in enumerate(IEMOCAP_TURNS):
            labels += [
                f"[{start:.4f} - {start + 0.4:.4f}]\t{name}_{turn}\t{code}\t[2.5000, 2.5000, "
                "2.5000]"
            ]
            labels += ["C-E2:\tNeutral;\t()", "A-E3:\tval 3; act 2; dom  2;\t()", ""]
            transcript.append(
                f"{name}_{turn} [{start:08.4f}-{start + 0.4:08.4f}]: Turn {turn}: yes."
            )
            if number != 4:
                waveform = synthesize_voice(0.4, pitch=100 + 20 * index + number)
                write_media(
                    session / f"sentences/wav/{name}/{name}_{turn}.wav",
                    waveform=waveform,
                    audio_codec="pcm_s16le",
                )
        for subdirectory, lines in {"EmoEvaluation": labels, "transcriptions": transcript}.items():
            (session / "dialog" / subdirectory).mkdir(parents=True)
            (session / f"dialog/{subdirectory}/{name}.txt").write_text("\r\n".join(lines))
            (session / f"dialog/{subdirectory}/._{name}.txt").write_bytes(b"\0\5\26\7\xff")
        frame_pairs = zip(
            read_demo_frames(number, 20), read_demo_frames(number + 6, 20), strict=True
        )
        write_media(
            session / f"dialog/avi/DivX/{name}.avi",
            [np.hstack(pair) for pair in frame_pairs],
            fps=10,
            video_codec="mpeg4",
        )
        write_media(
            session / f"dialog/wav/{name}.wav",
            waveform=synthesize_voice(2),
            audio_codec="pcm_s16le",
        )
    return root


MOSEI_ROWS = [
    ("-3g5yACwYnA", "10", "-2.33", "train", "9.0"),
    ("-3g5yACwYnA", "2", "0.0", "train", "20.5"),
    ("-3g5yACwYnA", "9", "0.33", "train", "-0.49"),
    ("007", "0", "1.0", "train", "1"),
    ("007", "1", "-0.17", "train", "2"),
    ("1e5", "0", "3", "valid", "0"),
    ("1e5", "1", "0", "valid", "4"),
    ("_x-", "3", "-1", "test", "0"),
    ("_x-", "4", "0.67", "test", "5"),
]


def write_mosei(root, with_times=True):
    """Write CMU-MOSEI in MMSA's layout, with video ids that resemble numbers and formulas."""
    rows = [["video_id", "clip_id", "text", "label", "mode", "start"]]
    for variant, (video, clip, label, mode, start) in enumerate(MOSEI_ROWS):
        rows.append([video, clip, f"Review {variant}", label, mode, start])
        write_talking_clip(root / "Raw" / video / f"{clip}.mp4", variant)
    write_csv(root / "label.csv", [row if with_times else row[:-1] for row in rows])
    return root


PICKLE_FIELDS = {
    "MMGCN IEMOCAP": "ids speakers labels text audio face sentences train test",
    "MMGCN MELD": "ids speakers labels text audio face sentences train test unused",
    "COSMIC IEMOCAP": "speakers labels r1 r2 r3 r4 sentences train test dev",
    "COSMIC MELD": "speakers labels sentiments r1 r2 r3 r4 sentences train test dev",
    "GraphSmile IEMOCAP": "ids speakers labels r1 r2 r3 r4 audio face sentences train test",
    "GraphSmile MELD": (
        "ids speakers labels sentiments r1 r2 r3 r4 audio face sentences train test unused"
    ),
    "GraphSmile MOSEI": "ids speakers labels text audio face sentences train test",
}


def write_pickle(path, layout, protocol=2):
    """Write twelve dialogues of three utterances in `layout`, and return the fields by name."""
    rng = np.random.default_rng(0)
    corpus = layout.split()[1]
    if corpus == "MELD":
        keys = [*range(8), 1039, 1152, 1153, 1432]
        ids = {key: [0, 1, 3] for key in keys}
        speakers = {key: np.eye(9, dtype=int)[[0, 1, 0]].tolist() for key in keys}
    else:
        prefix = "Ses0" if corpus == "IEMOCAP" else ""
        keys = [f"{prefix}{index:02}" for index in range(12)]
        ids = {key: [f"{key}_F00{turn}" for turn in range(3)] for key in keys}
        speakers = {key: ["M", "F", "M"] for key in keys}
    labels = np.array([-2.5, 0, 0.3]) if corpus == "MOSEI" else [0, 4, 5]
    face_mask = [[1], [0], [1]]  # the second utterance has an all-zero face vector

    def create_text_vectors():
        return {key: list(rng.normal(size=(3, 8)).astype(np.float32)) for key in keys}

    has_dev = layout.startswith("COSMIC")
    fields = {
        "ids": ids,
        "speakers": speakers,
        "labels": {key: list(labels) for key in keys},
        "sentiments": {key: [0, 1, 2] for key in keys},
        **{name: create_text_vectors() for name in ("text", "r1", "r2", "r3", "r4")},
        "audio": {key: rng.normal(size=(3, 6)) for key in keys},
        "face": {key: np.asfortranarray(rng.normal(size=(3, 4)) * face_mask) for key in keys},
        "sentences": {key: ["One.", "Two.", "Three."] for key in keys},
        "train": keys[:8] if has_dev else set(keys[:10]),
        "dev": keys[8:10],
        "test": keys[10:],
        "unused": None,
    }
    content = tuple(fields[name] for name in PICKLE_FIELDS[layout].split())
    path.write_bytes(pickle.dumps(content, protocol))
    return fields


def write_ferplus(root, image_count=64):
    """Write `image_count` images per split: horizontal stripes are neutral, vertical ones happy."""
    rng = np.random.default_rng(0)
    rows = [["Usage", "Image name", *EXPRESSIONS, "unknown", "NF"]]
    neutral_votes = [5, 0, 0, 5, *[0] * 6]  # tied with sadness
    happy_votes = [1, 9, *[0] * 8]
    for usage, directory in IMAGE_DIRECTORIES.items():
        (root / directory).mkdir(parents=True)
        for index in range(image_count):
            stripes = (np.indices((48, 48))[index % 2] + index) // 6 % 2
            image = (rng.integers(0, 40, (48, 48)) + 200 * stripes).astype(np.uint8)
            cv2.imwrite(str(root / directory / f"{index}.png"), image)
            rows.append([usage, f"{index}.png", *(happy_votes if index % 2 else neutral_votes)])
        # The reader skips these: the majority votes are "not a face" and "unknown".
        rows += [[usage, "", *[0] * 9, 10], [usage, "0.png", 4, *[0] * 7, 6, 0]]
    write_csv(root / "fer2013new.csv", rows)
    return root
