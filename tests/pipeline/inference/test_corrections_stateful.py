"""Random sequences of edits, saves, renames, reruns and kills, against a reference model.

The reference model is a list of typed values. A value is applied once `predict` has read its file,
and a field shows the applied value that was typed last. Set MERC_TEST_SEEDS for a longer run.
"""

import copy
import csv
import itertools
import os
import random
import re
import time

import pytest

from tests.support.corrections import (
    kill_at_operation,
    open_page,
    read_page,
    read_result,
    write_recording,
    write_transcript,
)
from tests.support.pages import download_corrections

pytestmark = pytest.mark.xdist_group("results")
STEP_COUNT = 90
SOURCE_TURNS = [
    (f"Person{n % 3}", 2 * n, 2 * n + 2, "Yes." if n % 2 else f"Line {n}") for n in range(5)
]
FIELDS = ("person", "text", "label")


class ReferenceModel:
    """Turns are identified by their start in milliseconds, and speakers by their first name."""

    def __init__(self):
        self.applied = []  # (time, key, field, value)
        for speaker, start, end, text in SOURCE_TURNS:
            values = {"person": speaker, "text": text, "label": "", "end": 1000 * end}
            self.applied += [(0, 1000 * start, field, value) for field, value in values.items()]
            self.applied.append((0, speaker, "name", speaker))

    def get_state(self, pending=()):
        """Return the turns by start, and the names by person."""
        turns, names = {}, {}
        for _, key, field, value in sorted([*self.applied, *pending], key=lambda event: event[0]):
            if field == "name":
                names[key] = value
            else:
                turns.setdefault(key, {})[field] = value
        return {key: turns[key] for key in sorted(turns) if not turns[key].get("deleted")}, names


def format_rows(turns, names):
    return [(names[turn["person"]], turn["text"], turn["label"]) for turn in turns.values()]


def format_time(milliseconds):
    return f"00:00:{milliseconds // 1000:02}.{milliseconds % 1000:03}"


class User:
    """Has the page, transcript.vtt and speakers.csv open, and may leave each of them stale."""

    def __init__(self, model, page, directory, seed):
        self.model, self.page, self.directory = model, page, directory
        self.random, self.counter = random.Random(seed), itertools.count(1)
        self.recording = write_recording(directory / "talk.wav")
        self.transcript = write_transcript(directory / "turns.csv", SOURCE_TURNS)
        self.out, self.reference = directory / "result", ReferenceModel()
        self.page_edits, self.saved_fields, self.saved_files = {}, set(), []
        self.transcript_saved_at = self.speakers_saved_at = None
        self.split_starts = set()
        self.rerun()
        self.reload_page()
        self.reopen_transcript()
        self.reopen_speakers()

    def tick(self):
        time.sleep(0.011)  # more than the resolution of a modification time
        return next(self.counter)

    def reload_page(self):
        open_page(self.page, self.out)
        for key, event in list(self.page_edits.items()):
            times = [other[0] for other in self.reference.applied if other[1:3] == key]
            if event[0] <= max(times):
                del self.page_edits[key]
                self.saved_fields.discard(key)
        self.page_reference = copy.deepcopy(self.reference)
        self.check_page()

    def check_page(self):
        expected = self.page_reference.get_state(self.page_edits.values())
        assert read_page(self.page) == format_rows(*expected)

    def edit_in_page(self):
        turns, names = self.page_reference.get_state()
        index = self.random.randrange(len(turns))
        start, field = list(turns)[index], self.random.choice(FIELDS)
        value = self.choose_value(turns, start, field)
        self.page.locator(".turn").nth(index).evaluate(
            """(row, [name, value]) => {
                row.querySelector(".correct").click();
                const input = document.querySelector("#editor").elements[name];
                input.value = value;
                input.dispatchEvent(new Event("input", {bubbles: true}));
            }""",
            ["speaker", names[value]] if field == "person" else [field, value],
        )
        if value == turns[start][field] and (start, field) not in self.saved_fields:
            self.page_edits.pop((start, field), None)
        else:
            self.page_edits[start, field] = (self.tick(), start, field, value)
        self.check_page()

    def choose_value(self, turns, start, field):
        if field == "person":
            return self.random.choice([turn["person"] for turn in turns.values()])
        if field == "label":
            return self.random.choice(["x", "y", ""])
        return self.random.choice([turns[start]["text"], "Yes.", f"Text {next(self.counter)}"])

    def save_page(self):
        turns, _ = self.page_reference.get_state()
        edits = {key: event for key, event in self.page_edits.items() if key[0] in turns}
        self.saved_fields |= edits.keys()
        path = download_corrections(self.page, self.directory / f"saved-{self.tick()}.csv")
        self.saved_files.append((path, list(edits.values())))

    def reopen_transcript(self):
        if self.transcript_saved_at is None:
            blocks = (self.out / "transcript.vtt").read_text().strip().split("\n\n")
            self.header = [block for block in blocks if "-->" not in block]
            identifiers = [re.match(r"turn-\w+\n|", block)[0] for block in blocks if "-->" in block]
            self.cues, self.cue_names = self.reference.get_state()
            self.identifiers = dict(zip(self.cues, identifiers, strict=True))
            self.read_cues = copy.deepcopy(self.cues)

    def edit_transcript(self):
        start = self.random.choice(list(self.cues))
        action = self.random.choice(["person", "text", "text", "split", "delete", "drop ids"])
        if (
            action == "split"
            and self.cues[start]["end"] - start == 2000
            and start + 1200 not in self.split_starts
        ):
            self.split_starts.add(start + 1200)
            self.cues[start + 1200] = self.cues[start] | {"text": f"Part {next(self.counter)}"}
            self.cues[start]["end"] = start + 1200
        elif action == "delete" and len(self.cues) > 3:
            if start in self.read_cues and start + 1200 not in self.cues.keys() - self.read_cues:
                del self.cues[start]
        elif action == "drop ids":
            self.identifiers = {}
        elif action in FIELDS:
            self.cues[start][action] = self.choose_value(self.cues | self.read_cues, start, action)
        blocks = [
            f"{self.identifiers.get(key, '')}{format_time(key)} --> {format_time(cue['end'])}\n"
            f"<v {self.cue_names[cue['person']]}>{cue['text']}"
            for key, cue in sorted(self.cues.items())
        ]
        self.transcript_saved_at = self.tick()
        (self.out / "transcript.vtt").write_text("\n\n".join([*self.header, *blocks]) + "\n")
        self.tick()

    def reopen_speakers(self):
        if self.speakers_saved_at is None:
            with (self.out / "speakers.csv").open() as file:
                self.speaker_rows = list(csv.DictReader(file))
            turns, names = self.reference.get_state()
            self.people = list(dict.fromkeys(turn["person"] for turn in turns.values()))
            self.names = {person: names[person] for person in self.people}
            self.read_names = dict(self.names)

    def rename_speaker(self):
        if self.random.random() < 0.4:
            self.reopen_speakers()
        person, other = self.random.choice(self.people), self.random.choice(self.people)
        current_names = self.reference.get_state()[1]
        if person != other and all(current_names[p] == self.read_names[p] for p in self.people):
            self.names[person], self.names[other] = self.names[other], self.names[person]
        else:
            self.names[person] = f"Name{next(self.counter)}"
        column = self.random.choice(["speaker", "rename_to"])
        rows = [
            row | {column: self.names[person]}
            for row, person in zip(self.speaker_rows, self.people, strict=True)
        ]
        self.random.shuffle(rows)
        self.speakers_saved_at = self.tick()
        with (self.out / "speakers.csv").open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
        self.tick()

    def apply_edited_files(self):
        applied, saved_at = self.reference.applied, self.transcript_saved_at
        if saved_at:
            labels = {
                event[1]: event[3]
                for event in sorted(applied, key=lambda e: e[0])
                if event[2] == "label"
            }
            labelled_starts = {key for time, key, field, _ in applied if time and field == "label"}
            for start, cue in self.cues.items():
                old_cue = self.read_cues.get(start, {})
                changes = {f: cue[f] for f in ("person", "text", "end") if cue[f] != old_cue.get(f)}
                if not old_cue:  # the same speaker's part of a split turn has its label
                    is_same_speaker = cue["person"] == self.read_cues[start - 1200]["person"]
                    changes["label"] = labels[start - 1200] if is_same_speaker else ""
                    is_reassigned = self.cues[start - 1200]["person"] != cue["person"]
                    if is_same_speaker and is_reassigned and start - 1200 in labelled_starts:
                        applied.append((saved_at, start - 1200, "label", ""))
                applied += [(saved_at, start, field, value) for field, value in changes.items()]
            applied += [
                (saved_at, key, "deleted", True) for key in self.read_cues.keys() - self.cues
            ]
            self.read_cues = copy.deepcopy(self.cues)
        if self.speakers_saved_at:
            for person, name in self.names.items():
                if name != self.read_names[person]:
                    applied.append((self.speakers_saved_at, person, "name", name))
            self.read_names = dict(self.names)
        self.transcript_saved_at = self.speakers_saved_at = None

    def check_result(self):
        assert read_result(self.out) == format_rows(*self.reference.get_state())

    def rerun(self):
        self.model.predict(self.recording, transcript=self.transcript, out=self.out)
        self.apply_edited_files()
        self.check_result()

    def choose_saved_file(self):
        if not self.saved_files:
            self.save_page()
        return self.random.choice([self.saved_files[-1], self.random.choice(self.saved_files)])

    def predict_saved_file(self):
        path, events = self.choose_saved_file()
        self.model.predict(path, out=self.out)
        self.apply_edited_files()
        self.reference.applied += events
        self.check_result()

    def kill_and_rerun(self):
        """The killed run has applied the saved file wholly, or not at all."""
        path, events = self.choose_saved_file()
        record_path = self.out / "corrections.json"
        inode = record_path.stat().st_ino
        with record_path.open(), kill_at_operation(self.out, self.random.randrange(50)):
            self.model.predict(path, out=self.out)
        if record_path.stat().st_ino != inode:
            self.apply_edited_files()
            self.reference.applied += events
        self.rerun()


ACTION_WEIGHTS = {
    User.edit_in_page: 8,
    User.save_page: 2,
    User.reload_page: 2,
    User.edit_transcript: 4,
    User.reopen_transcript: 1,
    User.rename_speaker: 2,
    User.rerun: 1,
    User.predict_saved_file: 3,
    User.kill_and_rerun: 1,
}


@pytest.mark.parametrize("seed", range(int(os.environ.get("MERC_TEST_SEEDS", "2"))))
def test_no_correction_is_lost_moved_or_revived(text_model, page, tmp_path, seed):
    user = User(text_model, page, tmp_path, seed)
    actions = user.random.choices(list(ACTION_WEIGHTS), ACTION_WEIGHTS.values(), k=STEP_COUNT)
    for action in [*actions, User.save_page, User.predict_saved_file, User.reload_page]:
        print(action.__name__)  # pytest shows the sequence of a failure
        action(user)
