"""The transformer text extractor."""

import csv
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModel, AutoTokenizer, GPT2Config, T5Config

from merc.errors import UserError
from merc.features.text.packed_linear import PackedLinear
from merc.features.text.passages import batch_by_length
from merc.features.text.transformer import FLOAT32_LAYER_COUNT
from tests.support.extraction import compute_cosine_similarity, extract_feature_table
from tests.support.media import DEMO_DIRECTORY

LINEARS_PER_LAYER = 6


def run_transformers_reference(directory, texts, **tokenizer_options):
    """Return the CLS vector of each of `texts`, encoded individually."""
    tokenizer = AutoTokenizer.from_pretrained(directory)
    model = AutoModel.from_pretrained(directory).eval()
    vectors = []
    for text in texts:
        inputs = tokenizer(text, return_tensors="pt", **tokenizer_options)
        with torch.no_grad():
            vectors.append(model(**inputs).last_hidden_state[0, 0])
    return np.stack(vectors)


@pytest.fixture(scope="module")
def roberta_reference(roberta_base):
    """48 demo texts, and their float32 vectors from transformers."""
    with (DEMO_DIRECTORY / "manifest.csv").open(encoding="utf-8") as file:
        texts = [row["text"] for row in csv.DictReader(file)][:48]
    return texts, run_transformers_reference(roberta_base, texts)


def test_roberta_in_float32_matches_transformers(params, roberta_reference):
    texts, expected = roberta_reference
    rows = [{"id": f"u{index}", "text": text} for index, text in enumerate(texts)]
    table = extract_feature_table(rows, "text", params("precision=float32"))
    vectors = np.stack(table.vector)
    assert vectors.shape == (48, 768)
    assert vectors.dtype == np.float32
    assert table.id.tolist() == [f"u{index}" for index in range(48)]
    mean = expected.mean(0)
    assert compute_cosine_similarity(vectors - mean, expected - mean).min() > 0.99999


@pytest.mark.usefixtures("force_bfloat16")
def test_roberta_in_bfloat16_matches_transformers(params, roberta_reference, record_output_dtypes):
    texts, expected = roberta_reference
    text_count = 8  # emulated bfloat16 is slow
    rows = [{"id": f"u{index}", "text": text} for index, text in enumerate(texts[:text_count])]
    linear_dtypes = record_output_dtypes(PackedLinear)
    table = extract_feature_table(rows, "text", params("precision=auto"))
    layer_dtypes = [torch.float32] * FLOAT32_LAYER_COUNT
    layer_dtypes += [torch.bfloat16] * (12 - FLOAT32_LAYER_COUNT)
    assert torch.bfloat16 in linear_dtypes
    assert linear_dtypes == [dtype for dtype in layer_dtypes for _ in range(LINEARS_PER_LAYER)]
    vectors = np.stack(table.vector)
    assert vectors.shape == (text_count, 768)
    assert vectors.dtype == np.float32
    assert table.id.tolist() == [row["id"] for row in rows]
    mean = expected.mean(0)
    assert compute_cosine_similarity(vectors - mean, expected[:text_count] - mean).min() > 0.995


def test_transformer_fixes_encoding_masks_blank_text_and_truncates(params, tiny_roberta):
    texts = ["It\x92s fine\x85", "It’s fine…", " ", "word " * 500, "a </s> b", "It\x92s fine\x85"]
    rows = [{"text": text} for text in texts]
    table = extract_feature_table(rows, "text", params(f"text.model={tiny_roberta}"))
    assert table.status.tolist() == ["ok", "ok", "no_text", "ok", "ok", "ok"]
    np.testing.assert_allclose(table.vector[0], table.vector[1], atol=1e-6)
    assert table.vector[2] is None
    assert table.note.dropna().to_dict() == {3: "only the first 128 tokens"}
    expected = run_transformers_reference(
        tiny_roberta, texts[3:5], truncation=True, split_special_tokens=True
    )
    np.testing.assert_allclose(np.stack(table.vector[3:5]), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("filename", "message"), [("model.safetensors", "its weights"), ("tokenizer.json", "tokenizer")]
)
def test_incomplete_model_directory_is_rejected(params, tiny_roberta, tmp_path, filename, message):
    directory = shutil.copytree(tiny_roberta, tmp_path / "model")
    (directory / filename).unlink()
    with pytest.raises(UserError, match=message):
        extract_feature_table([{"text": "Hello"}], "text", params(f"text.model={directory}"))


@pytest.mark.parametrize("config", [
    GPT2Config(vocab_size=300, n_embd=16, n_layer=1, n_head=2),
    T5Config(vocab_size=300, d_model=16, d_ff=16, num_layers=1, num_heads=2),
])  # fmt: skip
def test_model_with_a_decoder_is_rejected(params, tiny_roberta, tmp_path, config):
    AutoModel.from_config(config).save_pretrained(tmp_path / "model")
    AutoTokenizer.from_pretrained(tiny_roberta).save_pretrained(tmp_path / "model")
    with pytest.raises(UserError, match="Name an encoder"):
        extract_feature_table(
            [{"text": "I won"}], "text", params(f"text.model={tmp_path / 'model'}")
        )


@given(st.lists(st.integers(1, 80), max_size=60))
def test_batches_contain_each_index_once_within_max_tokens(lengths):
    batches = batch_by_length(lengths, 100)
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    assert all(len(batch) * max(lengths[index] for index in batch) <= 100 for batch in batches)
