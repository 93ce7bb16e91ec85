"""Compare the CUDA code paths with the CPU. These tests require a GPU."""

import numpy as np
import pytest
import torch

import merc
from merc.hardware import Runtime, probe_gpu
from merc.models.settings import Blueprint
from merc.training.dataset import load_dataset, load_training_data
from merc.training.loop import TrainingRun
from merc.training.trained import TrainedModel
from merc.training.trainer import Trainer
from tests.support.batches import NETWORK_NAMES
from tests.support.logs import watch_log_messages
from tests.support.synthetic_features import SYNTHETIC_FEATURE_DIMS

pytestmark = pytest.mark.skipif(not probe_gpu().is_usable, reason="needs a CUDA device")
CPU = Runtime("cpu", False)
CUDA = Runtime("cuda", False)


def compute_vectors(extractor, inputs, runtime):
    return [feature.vector for feature in extractor.embed(inputs, runtime)]


@pytest.mark.parametrize("model_name", NETWORK_NAMES)
def test_gpu_training_resumes_deterministically_and_predictions_match_cpu(
    features, tmp_path, params, model_name
):
    def interrupt_after_epoch_2(message):
        if "epoch 2/" in message:
            raise KeyboardInterrupt

    overrides = [
        "device=auto",
        "train.seeds=1",
        "train.epochs=8",
        f"{model_name}.learning_rate=0.003",
    ]
    merc.train(features, tmp_path / "a", models=model_name, settings=params(*overrides))
    uncached_settings = params(*overrides, f"cache_dir={tmp_path / 'other'}")
    with pytest.raises(KeyboardInterrupt), watch_log_messages(interrupt_after_epoch_2):
        merc.train(features, tmp_path / "b", models=model_name, settings=uncached_settings)
    merc.train(features, tmp_path / "b", models=model_name, settings=uncached_settings)
    uninterrupted_bundle = tmp_path / "a" / model_name / "seed-0"
    resumed_bundle = tmp_path / "b" / model_name / "seed-0"
    expected_weights = (uninterrupted_bundle / "weights.safetensors").read_bytes()
    assert (resumed_bundle / "weights.safetensors").read_bytes() == expected_weights

    gpu_model = TrainedModel(uninterrupted_bundle, "cuda")
    cpu_model = TrainedModel(uninterrupted_bundle, "cpu")
    assert torch.cuda.get_device_name() in gpu_model.bundle.hardware
    assert max(record["dev_weighted_f1"] for record in gpu_model.bundle.history) > 75
    test_data = load_dataset(features, ["test"], list(SYNTHETIC_FEATURE_DIMS))
    expected = cpu_model.predict_probabilities(test_data)
    np.testing.assert_allclose(gpu_model.predict_probabilities(test_data), expected, atol=1e-4)


@pytest.mark.parametrize("model_name", NETWORK_NAMES)
def test_gpu_epoch_loss_matches_cpu(features, params, model_name):
    config = params(f"{model_name}.dropout=0", "calibration.noise=0").resolve_training_config(
        model_name
    )

    def compute_epoch_loss(runtime):
        run = TrainingRun(
            config, load_training_data(features, list(SYNTHETIC_FEATURE_DIMS)), runtime
        )
        torch.manual_seed(0)
        trainer = Trainer(config, Blueprint(SYNTHETIC_FEATURE_DIMS, 3, config.calibration), runtime)
        return run._train_epoch(trainer)["loss"]

    assert compute_epoch_loss(CUDA) == pytest.approx(compute_epoch_loss(CPU), rel=1e-3)


def test_gpu_text_vectors_match_cpu(params, tiny_roberta):
    pytest.importorskip("ftfy")
    from merc.features.extractor import Request

    extractor = params(f"text.model={tiny_roberta}").resolve_extractor("text")
    requests = [
        Request("No."),
        Request(context='["A: Why?", "B: A rather longer line."]', context_index=1),
    ]
    expected = compute_vectors(extractor, requests, CPU)
    np.testing.assert_allclose(compute_vectors(extractor, requests, CUDA), expected, atol=1e-4)


def test_gpu_face_vectors_match_cpu(params):
    pytest.importorskip("av")
    from merc.features.face.extractor import SelectedFace

    extractor = params().resolve_extractor("face")
    crops_by_face = np.random.default_rng(0).integers(0, 255, (3, 5, 48, 48), np.uint8)
    faces = [
        SelectedFace(crops, np.ones(4), 1.0, b"", None, np.zeros(0)) for crops in crops_by_face
    ]
    expected = compute_vectors(extractor, faces, CPU)
    np.testing.assert_allclose(compute_vectors(extractor, faces, CUDA), expected, atol=1e-3)


def test_gpu_fine_tuning_loss_is_close_to_cpu(params, tiny_roberta, tmp_path):
    pytest.importorskip("ftfy")
    from merc.artifacts.encoders import Encoder
    from tests.support.extraction import write_extract_directory, write_manifest

    rows = [
        {"dialogue": index // 3, "text": "ab"[index % 2] * 5, "label": index % 2}
        for index in range(60)
    ]
    manifest_path = write_manifest(tmp_path / "manifest.csv", rows)

    def compute_losses(device):
        settings = params(
            f"data.root={manifest_path}",
            f"text.model={tiny_roberta}",
            "text.finetune=true",
            "finetune.batch_tokens=64",
            "precision=float32",
            f"device={device}",
        )
        encoder = Encoder.read(write_extract_directory(settings, tmp_path / device))
        return [record["loss"] for record in encoder.history]

    cpu_losses = compute_losses("cpu")
    gpu_losses = compute_losses("cuda")
    # CUDA samples different dropout masks, so only the final losses are comparable.
    assert gpu_losses[-1] == pytest.approx(cpu_losses[-1], abs=0.2)
    assert gpu_losses[-1] < gpu_losses[0]
