"""Loads a transformers text encoder, and pools one vector per turn from batches of passages."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel, AutoTokenizer

from merc.errors import UserError
from merc.features.text.passages import Passage, batch_by_length
from merc.hardware import Runtime
from merc.io.pretrained import suppress_transformers_logging

BATCH_TOKENS = {"cpu": 1024, "cuda": 16_384}
PADDING_TURN_INDEX = -1


@torch.no_grad()
def _is_bidirectional(model: Any, tokenizer: Any) -> bool:
    """Return whether the first token attends to later ones. Not every config states this."""
    last_id = len(tokenizer) - 1
    input_ids = torch.tensor([[last_id, last_id // 2], [last_id, last_id // 3]])
    try:
        first_tokens = model(input_ids=input_ids).last_hidden_state[:, 0]
    except ValueError:  # an encoder-decoder such as T5 requires decoder inputs
        return False
    return not torch.allclose(first_tokens[0], first_tokens[1], atol=1e-5)


@suppress_transformers_logging()
def load_pretrained(directory: Path) -> tuple[Any, Any]:
    """Return the tokenizer and the float32 model in `directory`.

    Raises:
        UserError: If the files are incomplete, or the model is not a bidirectional encoder.
    """
    try:
        tokenizer = AutoTokenizer.from_pretrained(directory)
        model, loading_info = AutoModel.from_pretrained(
            directory, dtype=torch.float32, output_loading_info=True
        )
    except Exception as error:  # transformers, tokenizers and safetensors share no exception type
        raise UserError(f"text.model: transformers cannot load {directory}: {error}") from error
    # transformers silently substitutes random weights and an empty vocabulary for missing ones.
    if any("pooler" not in name for name in loading_info["missing_keys"]):
        raise UserError(
            f"text.model: the checkpoint in {directory} lacks weights that its config.json "
            "requires."
        )
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise UserError(f"text.model: {directory} has no tokenizer files.")
    model.pooler = None
    if not _is_bidirectional(model, tokenizer):
        raise UserError(
            f"text.model: {directory} ({model.config.model_type}) is not a bidirectional encoder, "
            "so its first token does not represent the text. Name an encoder such as RoBERTa."
        )
    return tokenizer, model


def cast_frozen_linears_to_bfloat16(module: nn.Module) -> None:
    """Cast the frozen linear layers to bfloat16 once. Autocast would cast them for every batch."""
    for submodule in module.modules():
        if isinstance(submodule, nn.Linear) and not submodule.weight.requires_grad:
            submodule.bfloat16()


def get_encoder_layers(model: Any) -> nn.ModuleList:
    """Return the transformer blocks of `model`, from the input to the output."""
    for module in model.modules():
        if isinstance(module, nn.ModuleList) and 0 < len(module) == model.config.num_hidden_layers:
            return module
    raise UserError(
        "text.finetune requires an encoder whose layers have weights of their own, such as BERT, "
        f"RoBERTa, DeBERTa or ModernBERT, but text.model is {model.config.model_type}."
    )


def _cast_convolution_mask(module: nn.Module, inputs: tuple) -> tuple:
    hidden_states, residual_states, input_mask = inputs
    return hidden_states, residual_states, input_mask.long()


def _encode_with_deberta(model: Any, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
    """Call the embeddings and the encoder separately: only the encoder accepts a 3-D mask."""
    embeddings = model.embeddings(input_ids=input_ids, mask=attention_mask.any(1))
    with ExitStack() as stack:
        # The encoder derives a bool mask, and v2's convolution subtracts that mask from 1.
        convolution = getattr(model.encoder, "conv", None)
        if convolution is not None:
            stack.enter_context(convolution.register_forward_pre_hook(_cast_convolution_mask))
        output = model.encoder(embeddings, attention_mask, output_hidden_states=False)
    return output.last_hidden_state


def _to_additive_mask(attention_mask: Tensor) -> Tensor:
    return torch.where(attention_mask, 0.0, -torch.inf)[:, None]


def encode_with_attention_mask(model: Any, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
    """Return the last hidden states, (batch, tokens, hidden_size), under a per-token mask.

    Args:
        model: A transformers encoder.
        input_ids: (batch, tokens).
        attention_mask: (batch, tokens, tokens), True where a query (row) may attend to a key.
    """
    if model.config.model_type.startswith("deberta"):
        return _encode_with_deberta(model, input_ids, attention_mask)
    model_mask: Any = _to_additive_mask(attention_mask)
    if model.config.model_type == "modernbert":
        # Given a single mask, ModernBERT would also use it for its sliding-window layers.
        positions = torch.arange(input_ids.shape[1], device=input_ids.device)
        distances = (positions - positions[:, None]).abs()
        local_mask = attention_mask & (distances <= model.config.sliding_window)
        local_mask |= distances == 0  # distant padding would otherwise attend to nothing
        model_mask = {
            "full_attention": model_mask,
            "sliding_attention": _to_additive_mask(local_mask),
        }
    return model(input_ids=input_ids, attention_mask=model_mask).last_hidden_state


@torch.no_grad()
def validate_attention_mask_support(model: Any) -> None:
    """Raise UserError unless `model` applies a per-token attention mask correctly.

    Some encoders misinterpret such a mask silently, so it is compared with a padding mask.
    """
    input_ids = torch.arange(4, 10)[None]
    padding_mask = input_ids < 8
    attention_mask = padding_mask[:, None].expand(-1, 6, -1)
    try:
        actual = encode_with_attention_mask(model, input_ids, attention_mask)
        expected = model(input_ids=input_ids, attention_mask=padding_mask.long()).last_hidden_state
        is_supported = torch.allclose(actual[:, :4], expected[:, :4], atol=1e-3)
    except (RuntimeError, ValueError, TypeError, IndexError):
        is_supported = False
    if not is_supported:
        raise UserError(
            f"text.model is {model.config.model_type}, which does not support the attention mask "
            "of finetune.form=context. Set finetune.form=utterance, or use BERT, RoBERTa, DeBERTa "
            "or ModernBERT."
        )


def _collate_passages(model: Any, batch: Sequence[Passage]) -> tuple[Tensor, Tensor]:
    """Return the padded token ids and the turn index of each token, both (batch, tokens)."""
    id_rows = []
    turn_rows = []
    for passage in batch:
        turns = passage.turns
        id_rows.append(torch.tensor([token_id for turn in turns for token_id in turn]))
        turn_rows.append(torch.tensor([index for index, turn in enumerate(turns) for _ in turn]))
    padding_id = model.config.pad_token_id or 0
    input_ids = pad_sequence(id_rows, batch_first=True, padding_value=padding_id)
    turn_indices = pad_sequence(turn_rows, batch_first=True, padding_value=PADDING_TURN_INDEX)
    return input_ids.to(model.device), turn_indices.to(model.device)


def encode_passage_batch(
    model: Any, batch: Sequence[Passage], pooling: str
) -> tuple[list[int], Tensor]:
    """Encode one batch of passages, and pool the tokens of each requested turn.

    Args:
        model: A transformers encoder.
        batch: The passages.
        pooling: "cls", "mean", or "prompt" for the mask token.

    Returns:
        The indices of the batch's requests, and their (request_count, hidden_size) vectors.
    """
    input_ids, turn_indices = _collate_passages(model, batch)
    is_cls = turn_indices.diff(prepend=torch.full_like(turn_indices[:, :1], -1)) > 0
    is_token = turn_indices != PADDING_TURN_INDEX
    if pooling != "prompt" and any(len(passage.turns) > 1 for passage in batch):
        # A CLS token attends only to its own turn, or all CLS vectors of a passage would be
        # nearly equal before training. The other tokens attend to the entire passage.
        is_same_turn = turn_indices[:, :, None] == turn_indices[:, None, :]
        attention_mask = is_token[:, None, :] & (is_same_turn | ~is_cls[:, :, None])
        hidden_states = encode_with_attention_mask(model, input_ids, attention_mask).float()
    else:
        output = model(input_ids=input_ids, attention_mask=is_token.long())
        hidden_states = output.last_hidden_state.float()

    request_indices = []
    rows = []
    target_turns = []
    for row, passage in enumerate(batch):
        for request_index, turn_index in passage.turn_by_request.items():
            request_indices.append(request_index)
            rows.append(row)
            target_turns.append(turn_index)
    is_pooled = turn_indices[rows] == torch.tensor(target_turns, device=model.device)[:, None]
    if pooling == "cls":
        is_pooled &= is_cls[rows]
    elif pooling == "prompt":  # the mask token is the second to last of its turn
        is_pooled &= is_pooled.flip(1).cumsum(1).flip(1) == 2
    weights = hidden_states.new_zeros(len(rows), *turn_indices.shape)
    weights[range(len(rows)), rows] = is_pooled / is_pooled.sum(1, keepdim=True)
    with torch.autocast(model.device.type, enabled=False):
        vectors = weights.flatten(1) @ hidden_states.flatten(0, 1)
    return request_indices, vectors


@torch.no_grad()
def encode_passages(
    model: Any, passages: Sequence[Passage], pooling: str, runtime: Runtime
) -> Tensor:
    """Encode `passages` in batches, and return (request_count, hidden_size) in request order."""
    model.eval()
    lengths = [len(passage) for passage in passages]
    request_indices = []
    vectors = []
    with torch.autocast(runtime.device, torch.bfloat16, runtime.bfloat16):
        for passage_indices in batch_by_length(lengths, BATCH_TOKENS[runtime.device]):
            batch = [passages[index] for index in passage_indices]
            batch_request_indices, batch_vectors = encode_passage_batch(model, batch, pooling)
            request_indices += batch_request_indices
            vectors.append(batch_vectors)
    return torch.cat(vectors)[torch.tensor(request_indices).argsort()]
