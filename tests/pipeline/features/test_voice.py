"""The eGeMAPS and speech encoder extractors, compared with their libraries' output."""

import json

import numpy as np
import opensmile
import pandas as pd
import pytest
import soundfile
import torch
import transformers

import merc
from merc.errors import UserError
from tests.support.commands import call_cli
from tests.support.extraction import extract_feature_table, write_manifest
from tests.support.media import synthesize_voice

SAMPLE_RATE = 16_000
TINY_CONFIG = {
    "hidden_size": 16,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "intermediate_size": 16,
    "conv_dim": [8] * 7,
    "num_conv_pos_embedding_groups": 2,
}


def write_voice(path, seconds, pitch=140):
    """Write a synthetic voice as 16-bit PCM, and return the quantized samples."""
    samples = np.ravel(synthesize_voice(seconds, SAMPLE_RATE, pitch=pitch))
    soundfile.write(path, samples, SAMPLE_RATE, "PCM_16")
    return soundfile.read(path, dtype="float32")[0]


def save_tiny_encoder(model_type, directory, **config_overrides):
    """Save a speech encoder with random weights to `directory`, and return it."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **TINY_CONFIG, **config_overrides)
    model = transformers.AutoModel.from_config(config)
    model.save_pretrained(directory)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(directory)
    return model.eval()


def test_egemaps_matches_opensmile_down_to_minimum_duration(tmp_path, params):
    paths = {seconds: tmp_path / f"{seconds}.wav" for seconds in (1, 0.07)}
    waveforms = [write_voice(path, seconds) for seconds, path in paths.items()]
    rows = [{"media": path} for path in paths.values()]
    table = extract_feature_table(rows, "audio", params("audio.extractor=egemaps"))
    reference = opensmile.Smile(opensmile.FeatureSet.eGeMAPSv02, opensmile.FeatureLevel.Functionals)
    for vector, samples in zip(table.vector, waveforms, strict=True):
        expected = reference(samples, SAMPLE_RATE).ravel()
        np.testing.assert_allclose(vector, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("model_type", "layer", "config_overrides"), [
    ("wav2vec2", None, {}),
    ("wav2vec2", 3, {"do_stable_layer_norm": True}),
    ("hubert", 0, {}),
    ("wavlm", 2, {}),
    ("wavlm", 4, {}),
])  # fmt: skip
def test_speech_encoder_matches_transformers_hidden_states(
    tmp_path, params, model_type, layer, config_overrides
):
    model = save_tiny_encoder(model_type, tmp_path / "model", **config_overrides)
    samples = write_voice(tmp_path / "a.wav", 1)
    settings = params(
        f"audio={{extractor: encoder, model: {tmp_path}/model}}", f"audio.layer={json.dumps(layer)}"
    )
    preprocessor = transformers.Wav2Vec2FeatureExtractor()
    inputs = preprocessor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt")
    hidden_states = model(**inputs, output_hidden_states=True).hidden_states
    expected = hidden_states[2 if layer is None else layer][0].mean(0).detach()
    actual = extract_feature_table([{"media": tmp_path / "a.wav"}], "audio", settings).vector[0]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_whisper_matches_transformers_in_30_second_windows(tmp_path, params, whisper_tiny):
    samples = write_voice(tmp_path / "a.wav", 60)
    rows = [{"media": tmp_path / "a.wav", "start": 0, "end": end} for end in (60, 0.07)]
    settings = params("audio.extractor=encoder", f"audio.model={whisper_tiny}", "audio.layer=1")
    table = extract_feature_table(rows, "audio", settings)
    preprocessor = transformers.AutoFeatureExtractor.from_pretrained(whisper_tiny)
    inputs = preprocessor(np.split(samples, 2), sampling_rate=SAMPLE_RATE, return_tensors="pt")
    encoder = transformers.AutoModel.from_pretrained(whisper_tiny).encoder
    with torch.no_grad():
        hidden_states = encoder(inputs.input_features, output_hidden_states=True).hidden_states[1]
    np.testing.assert_allclose(table.vector[0], hidden_states.mean((0, 1)), atol=1e-4)
    assert table.status.tolist() == ["ok", "ok"]


def test_speech_encoder_rejects_text_model_and_out_of_range_layer(tmp_path, params, tiny_roberta):
    save_tiny_encoder("hubert", tmp_path / "model")
    write_voice(tmp_path / "a.wav", 1)
    messages = {tiny_roberta: "Name a speech encoder", tmp_path / "model": "has 4 layers"}
    for directory, message in messages.items():
        settings = params("audio.extractor=encoder", f"audio.model={directory}", "audio.layer=5")
        with pytest.raises(UserError, match=message):
            extract_feature_table([{"media": tmp_path / "a.wav"}], "audio", settings)


@pytest.mark.parametrize("extractor_name", ["egemaps", "encoder"])
def test_exported_bundle_reproduces_evaluation_probabilities(tmp_path, params, extractor_name):
    save_tiny_encoder("hubert", tmp_path / "model")
    rows = []
    for index, split in enumerate(["train", "train", "dev", "dev", "test", "test"]):
        filename = f"{index}.wav"
        write_voice(tmp_path / filename, 0.5, 100 + 40 * index)
        label = "ab"[index % 2]
        rows.append({"dialogue": index, "media": filename, "label": label, "split": split})
    overrides = [f"audio.extractor={extractor_name}"]
    if extractor_name == "encoder":
        overrides += [f"audio.model={tmp_path}/model", "audio.layer=3"]
    settings = params(*overrides)
    manifest = write_manifest(tmp_path / "manifest.csv", rows)
    features = merc.extract(manifest, tmp_path / "features", modalities="audio", settings=settings)
    (bundle,) = merc.train(features, tmp_path / "runs", models="mlp", seeds=1)
    merc.evaluate(bundle, tmp_path / "report")
    call_cli("export", bundle, "--out", tmp_path / "exported")
    (tmp_path / "model").rename(tmp_path / "moved")
    actual = merc.load(tmp_path / "exported", {"data.modalities": ["audio"]}).predict(manifest)
    expected = pd.read_csv(tmp_path / "report/predictions.csv").query("split == 'test'")
    np.testing.assert_allclose(actual.p_a[4:], expected.p_a, atol=1e-5)
