"""The Praat prosody extractor."""

import numpy as np
import pandas as pd
import pytest

import merc
from benchmarks.prosody import compute_prosody_correlations, list_meld_clips
from merc.errors import UserError
from merc.features.audio.prosody import MEASURES
from tests.support.extraction import extract_feature_table, write_manifest
from tests.support.media import synthesize_voice, write_media


def write_wav(path, samples):
    return write_media(path, waveform=samples, audio_codec="pcm_s16le")


def test_prosody_measures_a_chirp_and_masks_noise(params, tmp_path):
    times = np.arange(32_000) / 16_000
    chirp = 0.2 * np.sin(2 * np.pi * (150 * times + 25 * times**2))  # from 150 to 250 Hz
    waveforms = {
        "chirp": chirp,
        "gated": np.pad(chirp, 8000),
        "noise": np.random.default_rng(0).normal(0, 0.1, 16_000),
    }
    rows = [{"media": write_wav(tmp_path / f"{name}.wav", waveforms[name])} for name in waveforms]
    table = extract_feature_table(rows, "audio", params("audio.extractor=prosody"))
    assert table.status.tolist() == ["ok", "ok", "not_in_source"]

    chirp_measures = dict(zip(MEASURES, table.vector[0], strict=True))
    assert chirp_measures.pop("mean_hnr") > 20
    expected = {
        "duration": 2,
        "avg_intensity": 20 * np.log10(0.2 / np.sqrt(2) / 2e-5),
        "intensity_variation": 0,
        "avg_pitch": 200,
        "pitch_std": 100 / np.sqrt(12),
        "pitch_range": 100,
    }
    assert chirp_measures == pytest.approx(expected, rel=0.03, abs=0.1)
    # A third of the gated clip is digital silence, which counts as 60 dB below the peak.
    gated_measures = dict(zip(MEASURES, table.vector[1], strict=True))
    assert gated_measures["intensity_variation"] == pytest.approx(60 * np.sqrt(2 / 9), rel=0.1)


def test_prosody_correlates_with_published_meld_measures(real_data, tmp_path):
    clips = list_meld_clips(real_data / "meld")
    coefficients = compute_prosody_correlations(clips, real_data / "meld_measures", tmp_path)
    assert len(clips) == 22
    assert set(coefficients.index) == set(MEASURES)
    assert coefficients.min(skipna=False) > 0.98


def test_model_trained_on_prosody_table_is_invariant_to_recording_gain(params, tmp_path):
    """The "cross" turn of each dialogue is 6 dB louder, and the dialogues' gains vary by 20 dB."""
    rng = np.random.default_rng(0)
    extractor = params("audio.extractor=prosody").resolve_extractor("audio")
    base_vector = np.array(extractor.vector(synthesize_voice(1)))
    manifest_rows = []
    table_rows = []
    for dialogue in range(40):
        gain_db = rng.normal(0, 20)
        split = "dev" if dialogue % 4 == 0 else "train"
        for label, offset_db in {"calm": 0, "cross": 6}.items():
            row_id = f"{dialogue}{label}"
            manifest_rows.append(
                {"id": row_id, "dialogue": dialogue, "label": label, "split": split, "text": "-"}
            )
            measures = dict(zip(MEASURES, base_vector * rng.normal(1, 0.01, 7), strict=True))
            measures["avg_intensity"] = gain_db + offset_db
            table_rows.append({"id": row_id, "rate": 1} | measures)
    table = pd.DataFrame(table_rows).set_index("id").iloc[:, ::-1].rename(columns=str.upper)
    table_path = tmp_path / "voice.csv"
    table.to_csv(table_path)
    settings = params(f"audio={{extractor: table, table: {table_path}, measured_as: prosody}}")
    manifest = write_manifest(tmp_path / "manifest.csv", manifest_rows)
    features = merc.extract(manifest, tmp_path / "features", modalities="audio", settings=settings)
    (bundle,) = merc.train(
        features, tmp_path / "runs", models="late_fusion", seeds=1, settings=settings
    )

    model = merc.load(bundle, params("data.modalities=[audio]"))
    probabilities = []
    for gain in (1, 0.1):
        paths = [
            str(
                write_wav(
                    tmp_path / f"{gain}_{amplitude}.wav", gain * amplitude * synthesize_voice(1)
                )
            )
            for amplitude in (1, 2)
        ]
        predictions = model.predict(pd.DataFrame({"media": paths}))
        assert predictions.prediction.tolist() == ["calm", "cross"]
        assert predictions.pitch_hz.tolist() == pytest.approx([140, 140], abs=5)
        probabilities.append(predictions.p_cross)
    np.testing.assert_allclose(probabilities[0], probabilities[1], atol=0.002)

    table.drop(columns="PITCH_STD").to_csv(table_path)
    with pytest.raises(UserError, match=r"voice\.csv lacks the column 'pitch_std'"):
        merc.extract(
            manifest, tmp_path / "other", modalities="audio", settings=settings.merge_values({})
        )
