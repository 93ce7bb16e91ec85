"""Compares `prosody` with MELD's published measures, and tests the starter at 20 dB less gain.

python benchmarks/prosody.py MELD MEASURES

MELD contains dev_sent_emo.csv and some dev clips. MEASURES contains dev_voice.csv.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import wavfile

import merc
from merc.features.audio.prosody import MEASURES
from merc.media.audio import SAMPLE_RATE, read_audio_segments
from merc.media.container import Span

MAX_CLIP_SECONDS = 600


def list_meld_clips(meld_directory: Path) -> pd.DataFrame:
    """Return a manifest of the MELD dev utterances whose clips exist."""
    rows = pd.read_csv(meld_directory / "dev_sent_emo.csv")
    ids = "dia" + rows.Dialogue_ID.astype(str) + "_utt" + rows.Utterance_ID.astype(str)
    paths = [meld_directory.absolute() / f"dev_splits_complete/{name}.mp4" for name in ids]
    manifest = pd.DataFrame(
        {"id": ids, "dialogue": rows.Dialogue_ID, "text": rows.Utterance, "media": paths}
    )
    return manifest[manifest.media.map(Path.is_file)]


def compute_prosody_correlations(
    clips: pd.DataFrame, measures_directory: Path, work_directory: Path
) -> pd.Series:
    """Return each prosodic feature's Pearson correlation with its published values."""
    manifest_path = work_directory / "manifest.csv"
    clips.to_csv(manifest_path, index=False)
    features = merc.extract(
        manifest_path,
        work_directory / "features",
        modalities="audio",
        settings={"audio.extractor": "prosody"},
    )
    table = features.table()
    extracted = pd.DataFrame(np.stack(table.audio_vector), table.id + ".wav", MEASURES)
    published = pd.read_csv(measures_directory / "dev_voice.csv", index_col=0)
    return extracted.corrwith(published, drop=True)


def write_clips_with_gain(
    clips: pd.DataFrame, gain_db: float, output_directory: Path
) -> pd.DataFrame:
    """Write each clip's audio with `gain_db` applied, and return a manifest of the new files.

    The files have 16 bits, so attenuation also adds quantization noise.
    """
    output_paths = [output_directory / f"{name}_{gain_db}.wav" for name in clips.id]
    for clip_path, output_path in zip(clips.media, output_paths, strict=True):
        _, audio = next(read_audio_segments(clip_path, [Span(0, MAX_CLIP_SECONDS)]))
        samples = audio.to_waveform() * 10 ** (gain_db / 20)
        wavfile.write(output_path, SAMPLE_RATE, np.round(samples * 32768).astype(np.int16))
    return clips.assign(media=[str(path) for path in output_paths])


def main() -> None:
    meld_directory, measures_directory = map(Path, sys.argv[1:3])
    clips = list_meld_clips(meld_directory)
    starter = merc.load(None, {"data.modalities": ["text", "audio"]})
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        print(
            compute_prosody_correlations(clips, measures_directory, directory).round(3).to_string()
        )
        reference = starter.predict(write_clips_with_gain(clips, 0, directory))
        attenuated = starter.predict(write_clips_with_gain(clips, -20, directory))
    conditions = {
        "20 dB quieter": attenuated,
        "Without audio": starter.predict(clips.drop(columns="media")),
    }
    for name, result in conditions.items():
        is_unchanged = result.prediction == reference.prediction
        differences = result.filter(regex="^p_") - reference.filter(regex="^p_")
        print(
            f"{name}: {is_unchanged.sum()} of {len(is_unchanged)} predictions are unchanged, and a "
            f"probability changes by at most {differences.abs().max().max():.4f}"
        )


if __name__ == "__main__":
    main()
