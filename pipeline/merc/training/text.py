"""Fine-tune a text encoder, in full or with LoRA, and select its checkpoint on the dev split."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from peft.helpers import disable_input_dtype_casting
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm import tqdm

from merc.artifacts.encoders import BASE_REVISION_FILE, Encoder
from merc.errors import UserError, is_progress_disabled, log
from merc.features.text.encoder import (
    cast_frozen_linears_to_bfloat16,
    encode_passage_batch,
    encode_passages,
    get_encoder_layers,
    load_pretrained,
    validate_attention_mask_support,
)
from merc.features.text.passages import Passage, batch_by_length, make_passages
from merc.features.text.windows import build_text_requests
from merc.hardware import Runtime
from merc.io.atomic import create_directory_atomically, write_text
from merc.io.pretrained import suppress_transformers_logging
from merc.leakage.fingerprints import TrainingFingerprints, fingerprint_dialogues
from merc.settings import Split
from merc.training.checkpoint import CheckpointManager, History, select_best_record
from merc.training.determinism import seed_epoch, use_deterministic_algorithms
from merc.training.finetuning_config import FinetuningConfig
from merc.training.metrics import (
    SELECTION_METRIC,
    compute_classification_metrics,
    compute_confusion_matrix,
)
from merc.training.schedulers import create_linear_scheduler
from merc.training.settings import FinetuneSettings

INTERVALS_PER_EPOCH = 2  # each interval ends with an evaluation on dev and a checkpoint
WARMUP_FRACTION = 0.06
HEAD_LEARNING_RATE = 1e-3
HEAD_DROPOUT = 0.1
MAX_GRAD_NORM = 1.0
LENGTH_JITTER = 0.1  # relative noise on the sort key, so that batches differ between epochs

PassageBatch = list[Passage]


@dataclass(frozen=True)
class TokenizedSplit:
    """Hold the tokenized passages of one split, and the class index of each labelled utterance."""

    passages: list[Passage]
    target: Tensor


def _tokenize_split(config: FinetuningConfig, split: Split, tokenizer: Any) -> TokenizedSplit:
    """Tokenize the labelled utterances of `split`. Unlabelled ones serve only as context."""
    settings = config.settings
    utterances = [utterance for utterance in config.utterances if utterance.split == split]
    requests_by_id = build_text_requests(
        utterances, settings.form == "context", settings.pooling == "prompt"
    )
    labelled_utterances = [utterance for utterance in utterances if utterance.label]
    requests = [requests_by_id[utterance.id] for utterance in labelled_utterances]
    target = [config.labels.index(str(utterance.label)) for utterance in labelled_utterances]
    passages, _ = make_passages(requests, tokenizer, config.base_extractor.max_tokens)
    return TokenizedSplit(passages, torch.tensor(target))


def _sample_intervals(
    passages: list[Passage], settings: FinetuneSettings
) -> list[list[PassageBatch]]:
    """Return the shuffled batches of all epochs, grouped by evaluation interval."""
    rng = np.random.default_rng(settings.seed)
    lengths = np.array([len(passage) for passage in passages])
    intervals = []
    for _ in range(settings.epochs):
        jittered_lengths = lengths * (1 + LENGTH_JITTER * rng.uniform(-1, 1, len(lengths)))
        batches = [
            [passages[index] for index in passage_indices]
            for passage_indices in batch_by_length(jittered_lengths.tolist(), settings.batch_tokens)
        ]
        for batch_indices in np.array_split(rng.permutation(len(batches)), INTERVALS_PER_EPOCH):
            intervals.append([batches[index] for index in batch_indices])
    return intervals


def _prepare_model(model: Any, settings: FinetuneSettings, runtime: Runtime) -> Any:
    """Freeze the bottom layers, and add LoRA adapters to the others if `settings` requests them."""
    layers = get_encoder_layers(model)
    if settings.form == "context" and settings.pooling != "prompt":
        validate_attention_mask_support(model)
    frozen_layer_count = int(settings.frozen_share * len(layers))
    model.requires_grad_(frozen_layer_count == 0)
    layers[frozen_layer_count:].requires_grad_(True)
    frozen_modules = set(layers[:frozen_layer_count].modules())
    for name, module in model.named_modules():
        # Attention dropout prevents the fused kernel, which nearly doubles the time per step.
        is_attention_dropout = name.endswith("self.dropout")
        if isinstance(module, nn.Dropout) and (is_attention_dropout or module in frozen_modules):
            module.p = 0.0
    if settings.method == "full":
        return model

    trainable_modules = set(layers[frozen_layer_count:].modules())
    target_modules = [
        name
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear) and module in trainable_modules
    ]
    lora_config = LoraConfig(
        r=settings.lora_rank, lora_alpha=2 * settings.lora_rank, target_modules=target_modules
    )
    peft_model = get_peft_model(model, lora_config)
    if runtime.bfloat16:
        cast_frozen_linears_to_bfloat16(peft_model)
    return peft_model


def _build_classification_head(model: Any, tokenizer: Any, config: FinetuningConfig) -> nn.Linear:
    """Build a linear head. For prompt pooling, initialize it from the labels' token embeddings."""
    head = nn.Linear(model.config.hidden_size, len(config.labels))
    token_embeddings = model.get_input_embeddings().weight
    if config.settings.pooling == "prompt" and token_embeddings.shape[1] == head.in_features:
        label_tokens = tokenizer([f" {label}" for label in config.labels], add_special_tokens=False)
        label_embeddings = torch.stack(
            [token_embeddings[token_ids].mean(0) for token_ids in label_tokens.input_ids]
        ).detach()
        head.weight.data = (label_embeddings - label_embeddings.mean(0)) / 2
    return head


def _score_dev(
    model: Any, head: nn.Linear, dev: TokenizedSplit, settings: FinetuneSettings, runtime: Runtime
) -> dict[str, float]:
    """Return the dev metrics, or raise a `UserError` if training has diverged."""
    logits = head(encode_passages(model, dev.passages, settings.pooling, runtime)).detach().cpu()
    if not logits.isfinite().all():
        raise UserError(
            f"Fine-tuning diverged. Lower finetune.{settings.method}_learning_rate, which is "
            f"{settings.learning_rate:g}."
        )
    metrics = compute_classification_metrics(
        compute_confusion_matrix(dev.target.numpy(), logits.argmax(1).numpy(), head.out_features)
    )
    return {f"dev_{name}": float(value) for name, value in metrics.items()}


def _save_model(
    model: Any, tokenizer: Any, config: FinetuningConfig, output_directory: Path
) -> None:
    if config.settings.method == "full":
        tokenizer.save_pretrained(output_directory)
        model.save_pretrained(output_directory)
        return
    # The encoder's content hash must not depend on a local path or on a set's iteration order.
    lora_config = model.peft_config["default"]
    lora_config.base_model_name_or_path = config.base_extractor.model
    lora_config.target_modules = sorted(lora_config.target_modules)
    model.half().save_pretrained(output_directory, save_embedding_layers=False)
    (output_directory / "README.md").unlink(missing_ok=True)


def _save_metadata(
    config: FinetuningConfig, runtime: Runtime, history: History, output_directory: Path
) -> None:
    base_extractor = config.base_extractor
    TrainingFingerprints.from_dialogues(fingerprint_dialogues(config.utterances)).write(
        output_directory
    )
    if base_extractor.hub_reference:
        write_text(output_directory / BASE_REVISION_FILE, base_extractor.hub_reference.revision)
    encoder = Encoder(
        base=base_extractor.model,
        base_weights=base_extractor.description["weights"],
        settings=config.settings.model_dump(),
        bfloat16=runtime.bfloat16,
        kept=select_best_record(history, SELECTION_METRIC),
        history=history,
    )
    encoder.write(output_directory)


@suppress_transformers_logging()
def fine_tune_encoder(config: FinetuningConfig, runtime: Runtime, run_directory: Path) -> None:
    """Fine-tune the encoder, and write its best checkpoint on dev to `run_directory/encoder`.

    An interrupted run resumes from the checkpoint in `run_directory/unfinished`.
    """
    settings = config.settings
    tokenizer, model = load_pretrained(config.base_extractor.model_directories[0])
    if settings.pooling == "prompt" and tokenizer.mask_token_id is None:
        raise UserError(
            f"text.model ({config.base_extractor.model}) has no mask token, which "
            "finetune.pooling=prompt requires. Set finetune.pooling=cls."
        )
    train = _tokenize_split(config, "train", tokenizer)
    dev = _tokenize_split(config, "dev", tokenizer)

    seed_epoch(settings.seed, 0)
    head = _build_classification_head(model, tokenizer, config).to(runtime.device)
    model = _prepare_model(model, settings, runtime).to(runtime.device)
    encoder_parameters = nn.ParameterList(
        parameter for parameter in model.parameters() if parameter.requires_grad
    )
    trainable = nn.ModuleList([encoder_parameters, head])  # checkpoints omit the frozen weights
    parameter_groups = [
        {"params": list(encoder_parameters.parameters()), "lr": settings.learning_rate},
        {"params": list(head.parameters()), "lr": HEAD_LEARNING_RATE},
    ]
    optimizer = torch.optim.AdamW(parameter_groups, weight_decay=settings.weight_decay, fused=True)
    checkpoint_path = run_directory / "unfinished/checkpoint.safetensors"
    checkpoints = CheckpointManager(trainable, optimizer, checkpoint_path, trainable)
    checkpoints.load_checkpoint()

    intervals = _sample_intervals(train.passages, settings)
    completed_intervals = len(checkpoints.history)
    total_steps = sum(len(batches) for batches in intervals)
    completed_steps = sum(len(batches) for batches in intervals[:completed_intervals])
    scheduler = create_linear_scheduler(optimizer, total_steps, WARMUP_FRACTION, completed_steps)
    # A constant divisor weights all utterances equally, however many their batch has.
    mean_batch_size = len(train.target) * settings.epochs / total_steps
    progress_bar = tqdm(
        desc="Fine-tuning",
        total=total_steps,
        initial=completed_steps,
        mininterval=10,
        disable=is_progress_disabled(),
    )

    for interval_number in range(completed_intervals + 1, len(intervals) + 1):
        seed_epoch(settings.seed, interval_number)
        model.train()
        start_time = time.perf_counter()
        batches = intervals[interval_number - 1]
        losses = [torch.zeros((), device=runtime.device)]  # an interval may have no batch
        for batch in batches:
            with use_deterministic_algorithms(), disable_input_dtype_casting(model):
                with torch.autocast(runtime.device, torch.bfloat16, enabled=runtime.bfloat16):
                    utterance_indices, embeddings = encode_passage_batch(
                        model, batch, settings.pooling
                    )
                logits = head(F.dropout(embeddings, HEAD_DROPOUT))
                target = train.target[utterance_indices].to(runtime.device)
                loss = F.cross_entropy(logits, target, reduction="sum") / mean_batch_size
                loss.backward()
            nn.utils.clip_grad_norm_(trainable.parameters(), MAX_GRAD_NORM)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
            losses.append(loss.detach())
            progress_bar.update()
        record = {
            "epoch": interval_number / INTERVALS_PER_EPOCH,
            "loss": float(torch.stack(losses).sum()) / max(1, len(batches)),
        }
        record |= _score_dev(model, head, dev, settings, runtime)
        checkpoints.save_epoch(record, SELECTION_METRIC)
        progress_bar.clear()
        log.info(
            f"Encoder, epoch {record['epoch']:g}/{settings.epochs}: loss {record['loss']:.3f}, dev "
            f"weighted F1 {record[SELECTION_METRIC]:.1f}, {time.perf_counter() - start_time:.0f} s"
        )
    progress_bar.close()

    trainable.load_state_dict(checkpoints.best_weights)
    with create_directory_atomically(run_directory / "encoder") as temp_directory:
        _save_model(model, tokenizer, config, temp_directory)
        _save_metadata(config, runtime, checkpoints.history, temp_directory)
