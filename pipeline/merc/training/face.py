"""Train the facial expression network on FER+, with its vote distributions as soft labels."""

import hashlib
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from merc.corpora.ferplus import CROP_SIZE, EXPRESSIONS, FerPlusSplit, read_ferplus
from merc.errors import UserError, log
from merc.features.face.network import ExpressionNet
from merc.io.hub import download_model_file
from merc.io.sources import compute_code_identity
from merc.training.calibration import fit_calibration
from merc.training.checkpoint import CheckpointManager
from merc.training.determinism import seed_epoch
from merc.training.schedulers import create_cosine_scheduler
from merc.training.settings import FaceTrainingSettings

EVALUATION_BATCH_SIZES = {"cpu": 32, "cuda": 512}
WARMUP_FRACTION = 0.05


def _sample_uniform(images: Tensor, limit: float) -> Tensor:
    """Return one value per image, uniformly distributed between -`limit` and `limit`."""
    return (torch.rand(len(images), device=images.device) * 2 - 1) * limit


def _apply_random_affine(images: Tensor) -> Tensor:
    angle = _sample_uniform(images, math.radians(15))
    scale = _sample_uniform(images, 0.17).exp()
    flip_sign = _sample_uniform(images, 1).sign()
    shift_x = _sample_uniform(images, 0.15)
    shift_y = _sample_uniform(images, 0.15)
    cos = angle.cos() * scale
    sin = angle.sin() * scale
    matrix = torch.stack([cos * flip_sign, -sin, shift_x, sin * flip_sign, cos, shift_y], dim=1)
    images = images[:, None]
    grid = F.affine_grid(matrix.view(-1, 2, 3), list(images.shape), align_corners=False)
    images = F.grid_sample(images, grid, "bicubic", "border", align_corners=False)
    return images[:, 0].clamp(0, 1)


def _apply_intensity_jitter(images: Tensor) -> Tensor:
    gamma = _sample_uniform(images, 0.35)[:, None, None].exp()
    contrast = _sample_uniform(images, 0.3)[:, None, None]
    brightness = _sample_uniform(images, 0.12)[:, None, None]
    return ((images**gamma - 0.5) * (1 + contrast) + 0.5 + brightness).clamp(0, 1)


def _apply_random_erasing(images: Tensor) -> Tensor:
    coordinates = torch.linspace(-1, 1, CROP_SIZE, device=images.device)
    # The size is negative for half of the images, which stay unchanged.
    half_size = _sample_uniform(images, 0.45)[:, None]
    center_y = _sample_uniform(images, 1)[:, None]
    center_x = _sample_uniform(images, 1)[:, None]
    row_mask = (coordinates - center_y).abs() < half_size
    column_mask = (coordinates - center_x).abs() < half_size
    return images.masked_fill(row_mask[:, :, None] & column_mask[:, None, :], 0.5)


def augment_images(images: Tensor) -> Tensor:
    """Apply a random affine transform, intensity jitter and random erasing.

    Args:
        images: Grayscale values from 0 to 255, (image_count, 48, 48).

    Returns:
        Float images of the same shape and range.
    """
    images = _apply_random_affine(images.float() / 255)
    images = _apply_intensity_jitter(images)
    return _apply_random_erasing(images) * 255


def apply_mixup(images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Blend each image and its soft label with the previous one (Zhang et al. 2018).

    The mixing weight is at most 0.5, and close to 0 for most images.
    """
    weight = 0.5 * torch.rand(len(images), 1, device=images.device) ** 4
    mixed_images = images.lerp(images.roll(1, 0), weight[:, :, None])
    mixed_targets = targets.lerp(targets.roll(1, 0), weight)
    return mixed_images, mixed_targets


@torch.no_grad()
def _compute_logits(network: ExpressionNet, faces: FerPlusSplit, device: str) -> Tensor:
    network.eval()
    batches = torch.from_numpy(faces.images).to(device).split(EVALUATION_BATCH_SIZES[device])
    return torch.cat([network(batch) for batch in batches])


def compute_correct_mask(network: ExpressionNet, faces: FerPlusSplit, device: str) -> np.ndarray:
    """Return an (image_count,) mask of the predictions that equal the majority label."""
    predictions = _compute_logits(network, faces, device).argmax(1).cpu().numpy()
    return predictions == faces.majority_labels


def calibrate_classifier(network: ExpressionNet, validation: FerPlusSplit, device: str) -> None:
    """Rescale the classifier in place to predict the majority label instead of vote fractions."""
    logits = _compute_logits(network, validation, device).cpu().numpy()
    scale, bias = fit_calibration(logits, validation.majority_labels)
    with torch.no_grad():
        network.classifier.weight *= scale
        network.classifier.bias.mul_(scale).add_(torch.tensor(bias, device=device))


def evaluate_face_network(
    weights_path: Path, corpus_directory: Path, device: str
) -> dict[str, Any]:
    """Return the accuracy in percent and the image count for subsets of the FER+ test split.

    The subsets are `all`, `not_in_training`, and one per expression.
    """
    test = read_ferplus(corpus_directory, "PrivateTest")
    is_correct = compute_correct_mask(
        ExpressionNet.load(weights_path).to_device(device), test, device
    )
    is_in_training = test.compute_duplicate_mask(read_ferplus(corpus_directory, "Training"))
    subset_masks = {"all": np.ones_like(is_correct), "not_in_training": ~is_in_training}
    for index, expression in enumerate(EXPRESSIONS):
        subset_masks[expression] = test.majority_labels == index
    return {
        name: {"accuracy": round(100 * is_correct[mask].mean(), 2), "images": int(mask.sum())}
        for name, mask in subset_masks.items()
        if mask.any()
    }


def build_network(settings: FaceTrainingSettings) -> ExpressionNet:
    """Build the network, with the ImageNet weights of `settings.start_from` if that is set."""
    seed_epoch(settings.seed, 0)
    network = ExpressionNet(settings.input_size)
    if not settings.start_from:
        return network
    try:
        weights_path = Path(settings.start_from)
        if not weights_path.is_file():
            downloaded = download_model_file(f"{settings.start_from}/model.safetensors")
            log.info(f"Initial weights: {downloaded.reference}")
            weights_path = downloaded.path
        network.load_imagenet_weights(load_file(weights_path))
    except Exception as error:  # the hub, safetensors and torch have no common exception class
        raise UserError(
            f"face_training.start_from: cannot load DenseNet-121 weights from "
            f"{settings.start_from} ({error})."
        ) from error
    return network


def _compute_checkpoint_key(
    settings: FaceTrainingSettings, train: FerPlusSplit, validation: FerPlusSplit
) -> str:
    source_hash = compute_code_identity([__name__])["source"]
    hasher = hashlib.sha256(f"{settings.model_dump_json()}{source_hash}".encode())
    for array in (train.images, train.votes, validation.images, validation.votes):
        hasher.update(array.tobytes())
    return hasher.hexdigest()


def train_face(
    corpus_directory: Path,
    output_path: Path,
    settings: FaceTrainingSettings,
    device: str,
    use_bfloat16: bool,
    checkpoint_directory: Path,
) -> dict[str, float]:
    """Train the network, and save the calibrated weights of the best validation epoch.

    Args:
        corpus_directory: The FER+ corpus.
        output_path: The safetensors file to write.
        settings: The hyperparameters.
        device: "cpu" or "cuda".
        use_bfloat16: Whether the forward pass runs under bfloat16 autocast.
        checkpoint_directory: Holds the checkpoint from which an interrupted run resumes.

    Returns:
        The best epoch's number and its validation accuracy in percent.
    """
    train = read_ferplus(corpus_directory, "Training")
    validation = read_ferplus(corpus_directory, "PublicTest")
    images = torch.from_numpy(train.images).to(device)
    targets = F.normalize(torch.from_numpy(train.votes).float(), p=1).to(device)
    network = build_network(settings).to_device(device)
    optimizer = torch.optim.AdamW(
        network.parameters(),
        lr=settings.learning_rate,
        weight_decay=settings.weight_decay,
        fused=True,
    )
    checkpoint_key = _compute_checkpoint_key(settings, train, validation)
    checkpoint_path = checkpoint_directory / f"face-{checkpoint_key}.safetensors"
    checkpoints = CheckpointManager(network, optimizer, checkpoint_path, evaluation_model=network)
    checkpoints.load_checkpoint()
    completed_epochs = len(checkpoints.history)
    steps_per_epoch = max(1, len(images) // settings.batch_size)
    scheduler = create_cosine_scheduler(
        optimizer,
        total_steps=steps_per_epoch * settings.epochs,
        warmup_fraction=WARMUP_FRACTION,
        completed_steps=steps_per_epoch * completed_epochs,
    )

    for epoch in range(completed_epochs + 1, settings.epochs + 1):
        seed_epoch(settings.seed, epoch)
        network.train()
        shuffled_rows = torch.randperm(len(images), device=device)
        for rows in shuffled_rows.split(settings.batch_size)[:steps_per_epoch]:
            batch_images, batch_targets = apply_mixup(augment_images(images[rows]), targets[rows])
            with torch.autocast(device, torch.bfloat16, enabled=use_bfloat16):
                loss = F.cross_entropy(network(batch_images), batch_targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            scheduler.step()
        accuracy = 100 * float(compute_correct_mask(network, validation, device).mean())
        checkpoints.save_epoch({"epoch": epoch, "accuracy": accuracy}, "accuracy")
        log.info(f"epoch {epoch}/{settings.epochs}: validation accuracy {accuracy:.2f}")

    network.load_state_dict(checkpoints.best_weights)
    calibrate_classifier(network, validation, device)
    network.save(output_path)
    checkpoint_path.unlink(missing_ok=True)
    return checkpoints.get_best_record("accuracy")
