"""Keeps each named speaker's face consistent across the turns of one video."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from merc.artifacts.features import Status
from merc.corpora.corpus import Utterance
from merc.features.extractor import Request, Scene
from merc.features.face.identities import Candidate, assign_faces, parse_candidates


def group_into_scenes(utterances: Sequence[Utterance]) -> list[Scene]:
    """Group the rows that have a speaker and no face region by media file and dialogue.

    Groups of a single row are omitted.
    """
    scenes: dict[tuple[str, str], Scene] = defaultdict(list)
    speaker_indices: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for row_index, utterance in enumerate(utterances):
        if utterance.media and utterance.speaker and not utterance.face_region:
            scene_key = (utterance.media, utterance.dialogue)
            index_by_speaker = speaker_indices[scene_key]
            speaker_index = index_by_speaker.setdefault(utterance.speaker, len(index_by_speaker))
            scenes[scene_key].append((row_index, speaker_index))
    return [scene for scene in scenes.values() if len(scene) > 1]


def read_face_candidates(
    column: pa.ChunkedArray, row_indices: Sequence[int]
) -> list[list[Candidate]]:
    """Deserialize the given rows of a face table's `candidates` column."""
    cells = (column[row_index].values for row_index in row_indices)
    return [[] if cell is None else parse_candidates(cell.to_numpy()) for cell in cells]


def assign_speaker_faces(
    rows: Sequence[Request | Status], scenes: Sequence[Scene], candidate_column: pa.ChunkedArray
) -> list[Request | Status]:
    """Return `rows`, updated where the scene contradicts the face selected for a row in isolation.

    Such a row gets a request with `face` set, or OUT_OF_VIEW if no visible face is its speaker's.
    """
    updated_rows = list(rows)
    for scene in scenes:
        row_indices, speakers = zip(*scene, strict=True)
        scene_candidates = read_face_candidates(candidate_column, row_indices)
        assignments = assign_faces(scene_candidates, speakers)
        for row_index, candidates, assignment in zip(
            row_indices, scene_candidates, assignments, strict=True
        ):
            request = rows[row_index]
            if assignment is None:
                if candidates:
                    updated_rows[row_index] = Status.OUT_OF_VIEW
            elif assignment.face_index > 0 and isinstance(request, Request):
                box = candidates[assignment.face_index].box.tolist()
                # Rounded, so that a correction of another row rarely changes this cache key.
                probability = round(assignment.probability, 1)
                updated_rows[row_index] = replace(request, face=(*box, probability))
    return updated_rows
