import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import PeftModel
from transformers import AutoConfig, AutoModel, AutoTokenizer

from merc.artifacts.encoders import Encoder
from merc.errors import UserError
from merc.features.text.encoder import encode_with_attention_mask
from merc.features.text.windows import CONTEXT_TURNS, split_into_windows
from tests.support.extraction import (
    extract_feature_table,
    prepare_extraction_job,
    write_extract_directory,
    write_manifest,
)
from tests.support.logs import watch_log_messages

WORDS_BY_LABEL = {"up": ["yes", "yay", "yum"], "down": ["no", "not", "noo"]}


def create_rows():
    """Return manifest rows for 23 dialogues of four turns, whose words determine the label."""
    rng = np.random.default_rng(0)
    rows = []
    for dialogue, split in enumerate(["train"] * 16 + ["dev"] * 5 + ["test"] * 2):
        for turn in range(4):
            label = str(rng.choice(list(WORDS_BY_LABEL)))
            text = " ".join(rng.choice(WORDS_BY_LABEL[label], 3))
            row = {"dialogue": dialogue, "speaker": "AB"[turn % 2], "text": text, "split": split}
            rows.append(row | {"label": label})
    rows[1]["label"] = ""  # an unlabelled context row
    return rows


@pytest.fixture
def fine_tune(params, tiny_roberta, tmp_path):
    """Return a function that extracts to `tmp_path/features` and returns the encoder's path."""

    def run_extraction(*overrides, rows=None, on_log=lambda message: None):
        manifest_path = write_manifest(tmp_path / "manifest.csv", rows or create_rows())
        settings = params(
            f"data.root={manifest_path}",
            f"text.model={tiny_roberta}",
            "text.finetune=true",
            "precision=float32",
            "finetune.batch_tokens=128",
            "finetune.epochs=2",
            *overrides,
        )
        with watch_log_messages(on_log):
            return write_extract_directory(settings, tmp_path / "features")

    return run_extraction


@given(st.lists(st.integers(1, 60), min_size=1, max_size=40), st.integers(60, 200))
def test_windows_cover_each_turn_once_with_maximal_context(lengths, max_tokens):
    actual_windows = split_into_windows(lengths, max_tokens)
    assert [turn for window in actual_windows for turn in window.targets] == list(
        range(len(lengths))
    )
    for window in actual_windows:
        token_count = sum(lengths[turn] for turn in window.context)
        assert set(window.targets) <= set(window.context)
        assert token_count <= max_tokens
        adjacent_turns = {window.context.start - 1, window.context.stop} - {-1, len(lengths)}
        for turn in adjacent_turns:
            assert token_count + lengths[turn] > max_tokens


def compute_reference_vectors(model, turn_token_ids, pooling):
    """Encode the turns as one passage. Each turn's first token attends only to that turn."""
    ends = np.cumsum([len(token_ids) for token_ids in turn_token_ids])
    spans = list(zip([0, *ends[:-1]], ends, strict=True))
    attention_mask = torch.ones(1, 1, ends[-1], ends[-1], dtype=torch.bool)
    for start, end in spans:
        attention_mask[0, 0, start, :start] = False
        attention_mask[0, 0, start, end:] = False
    input_ids = torch.tensor(np.concatenate(turn_token_ids))[None]
    with torch.no_grad():
        hidden_states = model(input_ids, attention_mask=attention_mask).last_hidden_state[0]
    if pooling == "cls":
        return [hidden_states[start] for start, _ in spans]
    return [hidden_states[start:end].mean(0) for start, end in spans]


@pytest.mark.parametrize(("form", "method", "pooling"), [
    ("context", "lora", "cls"), ("context", "full", "mean"),
    ("utterance", "full", "cls"), ("utterance", "lora", "mean"),
])  # fmt: skip
def test_encoder_learns_and_vectors_match_transformers(
    fine_tune, tiny_roberta, tmp_path, form, method, pooling
):
    encoder_directory = fine_tune(
        f"finetune.form={form}",
        f"finetune.method={method}",
        f"finetune.pooling={pooling}",
        f"finetune.{method}_learning_rate=0.004",
        "finetune.epochs=8",
    )
    encoder = Encoder.read(encoder_directory)
    best_f1 = max(record["dev_weighted_f1"] for record in encoder.history)
    assert encoder.kept["dev_weighted_f1"] == best_f1
    assert best_f1 > 85

    if method == "full":
        model = AutoModel.from_pretrained(encoder_directory)
    else:
        base_model = AutoModel.from_pretrained(tiny_roberta)
        model = PeftModel.from_pretrained(base_model, encoder_directory)
    model.eval()
    tokenizer = AutoTokenizer.from_pretrained(tiny_roberta)
    rows = create_rows()[-4:]
    if form == "context":
        passages = [[f"{row['speaker']}: {row['text']}" for row in rows]]
    else:
        passages = [[row["text"]] for row in rows]
    expected = []
    for turns in passages:
        expected += compute_reference_vectors(model, tokenizer(turns).input_ids, pooling)
    actual = pd.read_parquet(tmp_path / "features/text.parquet").vector[-4:]
    np.testing.assert_allclose(np.stack(actual), np.stack(expected), atol=2e-4)


@pytest.mark.parametrize("form", ["context", "utterance"])
def test_prompt_pooling_returns_hidden_state_of_mask_token(fine_tune, tiny_roberta, tmp_path, form):
    rows = create_rows()
    rows[-2] |= {"speaker": "", "text": "no <mask>"}
    rows[-1] |= {"dialogue": "long", "text": "y" * 200}
    override = f"finetune={{pooling: prompt, form: {form}, lora_learning_rate: 0.004, epochs: 8}}"
    encoder_directory = fine_tune(override, rows=rows)
    # With context, only a pretrained model can associate a mask token with its turn.
    if form == "utterance":
        assert Encoder.read(encoder_directory).kept["dev_weighted_f1"] > 85

    base_model = AutoModel.from_pretrained(tiny_roberta)
    model = PeftModel.from_pretrained(base_model, encoder_directory).eval()
    tokenizer = AutoTokenizer.from_pretrained(tiny_roberta)
    turns = []
    for row in rows[-4:]:
        speaker = row["speaker"] if form == "context" else ""
        text = f"{speaker}: {row['text']}" if speaker else row["text"]
        prompt_ids = tokenizer(f" {speaker or 'Speaker'} feels<mask>").input_ids[1:]
        text_ids = tokenizer(text, split_special_tokens=True).input_ids[:-1]
        turns.append(text_ids[: 128 - len(prompt_ids)] + prompt_ids)
    passages = [turns[:3], turns[3:]] if form == "context" else [[turn] for turn in turns]
    expected = []
    for passage in passages:
        input_ids = torch.tensor(np.concatenate(passage))
        hidden_states = model(input_ids[None]).last_hidden_state[0].detach()
        expected.extend(hidden_states[input_ids == tokenizer.mask_token_id])
    table = pd.read_parquet(tmp_path / "features/text.parquet")[-4:]
    np.testing.assert_allclose(np.stack(table.vector), np.stack(expected), atol=2e-4)
    assert table.note.fillna("").tolist() == ["", "", "", "only the first 128 tokens"]


def test_fine_tuning_ignores_test_split_and_trains_only_on_train_split(fine_tune, tmp_path):
    def fine_tune_with_corrupted_split(split, *overrides):
        opposite_labels = {"up": "down", "down": "up", "": ""}
        rows = create_rows()
        for row in rows:
            if row["split"] == split:
                row.update(text="other", label=opposite_labels[row["label"]])
        return fine_tune(*overrides, rows=rows)

    def read_losses(encoder_directory):
        return [record["loss"] for record in Encoder.read(encoder_directory).history]

    # An encoder's directory is named after its content hash.
    original = fine_tune()
    assert fine_tune_with_corrupted_split("test", f"cache_dir={tmp_path / 'empty'}") == original
    original_losses = read_losses(original)
    assert read_losses(fine_tune_with_corrupted_split("dev")) == original_losses
    assert read_losses(fine_tune_with_corrupted_split("train")) != original_losses


@pytest.mark.parametrize("method", ["lora", "full"])
def test_resumed_fine_tuning_matches_uninterrupted_run_and_is_cached(fine_tune, tmp_path, method):
    def interrupt_during_epoch_2(message):
        if "epoch 1.5/" in message:
            raise KeyboardInterrupt

    override = f"finetune.method={method}"
    expected_hash = fine_tune(override).name
    shutil.rmtree(tmp_path / "cache")
    with pytest.raises(KeyboardInterrupt):
        fine_tune(override, on_log=interrupt_during_epoch_2)
    messages = []
    for _ in range(2):
        assert fine_tune(override, on_log=messages.append).name == expected_hash
    prefixes = [message.split(":")[0] for message in messages if message.startswith("Encoder")]
    assert prefixes == ["Encoder, epoch 2/2", "Encoder", "Encoder"]


def test_text_edit_recomputes_only_windows_that_contain_it(fine_tune, params, tiny_roberta):
    settings = params(f"text.model={tiny_roberta}", f"text.encoder={fine_tune()}")
    rows = [{"text": f"line {index}"} for index in range(4 * CONTEXT_TURNS)]
    original_vectors = np.stack(extract_feature_table(rows, "text", settings).vector)
    rows[1] = {"text": "changed"}
    assert (
        0
        < len(prepare_extraction_job(rows, "text", settings).list_pending_requests())
        <= CONTEXT_TURNS
    )
    updated_vectors = np.stack(extract_feature_table(rows, "text", settings).vector)
    is_changed = abs(updated_vectors - original_vectors).max(1) > 1e-4
    assert is_changed[:3].all()
    assert not is_changed[CONTEXT_TURNS:].any()


def test_fine_tuning_rejects_unlabelled_dev_split(fine_tune):
    rows = [row | {"label": ""} if row["split"] == "dev" else row for row in create_rows()]
    with pytest.raises(UserError, match="labelled text in the dev split"):
        fine_tune(rows=rows)


def test_fine_tuning_rejects_unknown_preset(fine_tune):
    with pytest.raises(UserError, match="Choose from: context, papers"):
        fine_tune("finetune.preset=best")


def test_adapter_rejects_different_base_model(fine_tune, params, tiny_roberta, tmp_path):
    other_model = shutil.copytree(tiny_roberta, tmp_path / "other")
    config = json.loads((other_model / "config.json").read_text())
    (other_model / "config.json").write_text(json.dumps(config | {"hidden_act": "relu"}))
    overrides = [f"text.model={other_model}", f"text.encoder={fine_tune()}"]
    with pytest.raises(UserError, match="has other weights"):
        extract_feature_table([{"text": "a"}], "text", params(*overrides))


def create_tiny_model(model_type, tiny_roberta, directory, **config_overrides):
    """Save and return a random model of `model_type` that uses the tokenizer of `tiny_roberta`."""
    shutil.copytree(tiny_roberta, directory)
    config = AutoConfig.for_model(
        model_type,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=64,
        initializer_range=0.2,
        vocab_size=261,
        pad_token_id=1,
        bos_token_id=0,
        eos_token_id=2,
        **config_overrides,
    )
    torch.manual_seed(0)
    model = AutoModel.from_config(config)
    model.save_pretrained(directory)
    return model.eval()


@pytest.mark.parametrize(("model_type", "config_overrides"), [
    ("deberta", {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]}),
    ("deberta-v2", {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]}),
    ("modernbert", {"local_attention": 8, "cls_token_id": 0, "sep_token_id": 2}),
])  # fmt: skip
def test_deberta_and_modernbert_support_attention_mask_and_fine_tuning(
    fine_tune, tiny_roberta, tmp_path, model_type, config_overrides
):
    model = create_tiny_model(model_type, tiny_roberta, tmp_path / "model", **config_overrides)
    input_ids = torch.arange(10, 40)[None]
    is_first_segment = torch.arange(30) < 18
    block_diagonal_mask = (is_first_segment == is_first_segment[:, None])[None]
    actual = encode_with_attention_mask(model, input_ids, block_diagonal_mask)[:, :18]
    torch.testing.assert_close(actual, model(input_ids[:, :18])[0], atol=1e-4, rtol=0)

    encoder_directory = fine_tune(
        f"text.model={tmp_path / 'model'}",
        "finetune={lora_learning_rate: 0.004, epochs: 6, pooling: mean}",
    )
    assert Encoder.read(encoder_directory).kept["dev_weighted_f1"] > 85
    assert set(pd.read_parquet(tmp_path / "features/text.parquet").status) == {"ok"}


@pytest.mark.parametrize(("model_type", "message"), [
    ("albert", "layers have weights of their own"), ("longformer", "Set finetune.form=utterance"),
])  # fmt: skip
def test_fine_tuning_rejects_unsupported_architecture(
    fine_tune, tiny_roberta, tmp_path, model_type, message
):
    create_tiny_model(model_type, tiny_roberta, tmp_path / "model", embedding_size=32)
    with pytest.raises(UserError, match=message):
        fine_tune(f"text.model={tmp_path / 'model'}")
