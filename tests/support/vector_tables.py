"""Extracts a vector table for a manifest, through the public API."""

import pandas as pd

import merc
from tests.support.extraction import write_manifest


def extract_vectors(directory, params, table_path, rows):
    """Return the audio vectors by id, as lists; an utterance without a vector has None."""
    manifest = write_manifest(directory / "manifest.csv", rows)
    settings = params(
        "audio.extractor=table", f"audio.table={table_path}", "data.max_unreadable_share=1"
    )
    merc.extract(manifest, directory / "features", modalities="audio", settings=settings)
    table = pd.read_parquet(directory / "features/audio.parquet")
    vectors = [None if vector is None else vector.tolist() for vector in table.vector]
    return dict(zip(table.id, vectors, strict=True))
