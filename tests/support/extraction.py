"""Runs feature extraction in the test process, without Prefect."""

import csv
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import merc
from merc.artifacts.features import read_text_extractor_metadata, write_features
from merc.extraction.job import iter_task_rounds


def write_manifest(path, rows):
    """Write `rows` as a CSV manifest, with a default dialogue and speaker, and return its path."""
    rows = [{"dialogue": "d", "speaker": "A"} | row for row in rows]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list({name: None for row in rows for name in row}))
        writer.writeheader()
        writer.writerows(rows)
    return Path(path)


def prepare_extraction_job(rows, modality, params):
    """Return the extraction job of `modality` for a manifest of `rows`."""
    directory = Path(tempfile.mkdtemp(dir="."))
    manifest = write_manifest(directory / "manifest.csv", rows)
    extraction = params.merge_values(
        {"data.root": manifest, "data.modalities": [modality]}
    ).extraction
    extraction.audit()
    job = extraction.create_job(modality)
    job.ids = [utterance.id for utterance in extraction.corpus.utterances]
    return job


def run_extraction_job(job):
    """Run `job` in this thread, and return its feature table as a DataFrame."""
    for job_shards in iter_task_rounds([job]):
        for _, shard in job_shards:
            job.failures |= job.worker.extract(shard)
    directory = Path(tempfile.mkdtemp(dir="."))
    write_features(directory, job.modality, job.ids, *job.build_validated_table(1))
    return pd.read_parquet(directory / f"{job.modality}.parquet")


def extract_feature_table(rows, modality, params):
    """Extract `modality` for a manifest of `rows`, and return the feature table as a DataFrame."""
    return run_extraction_job(prepare_extraction_job(rows, modality, params))


def write_extract_directory(params, output_directory):
    """Write an extract directory, and return the path of its fine-tuned encoder, or None."""
    merc.extract(None, output_directory, settings=params)
    name = read_text_extractor_metadata(output_directory)[0].get("encoder")
    return name and output_directory / "encoders" / name


def assert_same_features(actual_directory, expected_directory):
    """Assert that two extract directories have equal ids, statuses and vectors."""
    for modality in ("text", "audio", "face"):
        actual = pd.read_parquet(Path(actual_directory) / f"{modality}.parquet")
        expected = pd.read_parquet(Path(expected_directory) / f"{modality}.parquet")
        assert actual.id.tolist() == expected.id.tolist()
        assert actual.status.tolist() == expected.status.tolist()
        for actual_vector, expected_vector in zip(actual.vector, expected.vector, strict=True):
            np.testing.assert_array_equal(actual_vector, expected_vector)


def compute_cosine_similarity(first, second):
    """Return the cosine similarity along the last axis."""
    dot_product = (first * second).sum(-1)
    return dot_product / np.linalg.norm(first, axis=-1) / np.linalg.norm(second, axis=-1)
