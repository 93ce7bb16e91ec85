"""Reads the scenes in dialogues.txt."""

from dataclasses import dataclass
from pathlib import Path

LABELS = ("neutral", "joy", "sadness", "anger")


@dataclass(frozen=True)
class Turn:
    speaker: str
    label: str
    text: str


@dataclass(frozen=True)
class Dialogue:
    name: str
    split: str
    turns: tuple[Turn, ...]

    @property
    def speakers(self) -> list[str]:
        return list(dict.fromkeys(turn.speaker for turn in self.turns))


def read_dialogues(path: Path) -> list[Dialogue]:
    dialogues = []
    for block in path.read_text(encoding="utf-8").split("\n\n"):
        rows = [line.split(" | ") for line in block.splitlines() if not line.startswith("#")]
        if rows:
            (name, split), *turns = rows
            dialogues.append(Dialogue(name, split, tuple(Turn(*turn) for turn in turns)))
    return dialogues
