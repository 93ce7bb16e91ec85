"""Downloads, hashes and revisions of pretrained models, against a hub on loopback."""

import hashlib
import json
import time
from io import BytesIO

import numpy as np
import pandas as pd
import pytest
import sentencepiece
import torch
from huggingface_hub import constants
from transformers import AutoModel, AutoTokenizer, DebertaV2Config

import merc
from merc.artifacts.features import read_text_extractor_metadata
from merc.errors import UserError
from merc.io.tables import read_table
from tests.support.commands import (
    call_cli,
    read_directory_files,
    replace_in_file,
    run_process,
    write_files,
)
from tests.support.extraction import extract_feature_table, write_extract_directory, write_manifest
from tests.support.hub import DEBERTA, ROBERTA, WHISPER, fill_repository
from tests.support.media import CASES_DIRECTORY, write_talking_clip

STARTER_REVISION = "e2da8e2f811d1448a5b465c236feacd80ffbac7b"
ROBERTA_FILENAMES = {"config.json", "model.safetensors", "merges.txt", "vocab.json"}
ROBERTA_FILENAMES |= {"tokenizer.json", "tokenizer_config.json"}
RECORDING = CASES_DIRECTORY / "inverted_channel.flac"
TEXTS = ["x train", "Something new"]


def get_bytes(content):
    return content if isinstance(content, bytes) else content.read_bytes()


def compute_legacy_hash(files):
    """Return the hash that merc 0.4.0 stored for a model with safetensors weights."""
    hashes = {
        name: hashlib.sha256(get_bytes(content)).hexdigest()
        for name, content in files.items()
        if name.endswith((".json", ".txt", ".model", ".safetensors"))
    }
    return hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()


def read_json(path):
    return json.loads(path.read_bytes())


@pytest.fixture
def roberta_files(tiny_roberta):
    return fill_repository(ROBERTA, tiny_roberta)


@pytest.fixture
def changed_files(roberta_files):
    config = read_json(roberta_files["config.json"]) | {"hidden_act": "relu"}
    return roberta_files | {"config.json": json.dumps(config).encode()}


@pytest.fixture
def extract_corpus(params, tmp_path):
    rows = [
        {"dialogue": split, "text": f"{label} {split}", "label": label, "split": split}
        for split in ("train", "dev", "test")
        for label in "xy"
    ]
    manifest = write_manifest(tmp_path / "manifest.csv", rows)

    def extract_to(name, *overrides):
        settings = params(f"data.root={manifest}", "data.modalities=[text]", *overrides)
        write_extract_directory(settings, tmp_path / name)
        return tmp_path / name

    return extract_to


@pytest.fixture
def train_bundle(tmp_path):
    def train(features):
        settings = {"train.seeds": 1, "train.epochs": 1, "cache_dir": tmp_path / "cache"}
        merc.train(features, tmp_path / "runs", models="mlp", settings=settings)
        return tmp_path / "runs/mlp/seed-0"

    return train


def test_starter_loads_its_pinned_revision_of_the_public_file_list(roberta_base, hub, tmp_path):
    hub.push(ROBERTA, fill_repository(ROBERTA, roberta_base), STARTER_REVISION)
    hub.push(ROBERTA, {"config.json": b"{}", "model.safetensors": b"later weights"})
    # In a new process, so that HF_ENDPOINT is what selects the hub.
    script = "import merc, sys; merc.load(None, {'cache_dir': sys.argv[1], 'device': 'cpu'})"
    run_process("python", "-c", script, tmp_path / "cache")
    assert hub.get_downloaded_filenames() == ROBERTA_FILENAMES
    hub.clear_client_cache()  # 0.5 GB


def test_unread_files_change_neither_download_nor_hash(
    hub, roberta_files, extract_corpus, tmp_path
):
    hub.push(ROBERTA, roberta_files | {"trainer_state.json": b"{}", "ema.safetensors": b"unread"})
    from_hub = read_text_extractor_metadata(extract_corpus("from_hub"))[0]
    assert hub.get_downloaded_filenames() == ROBERTA_FILENAMES
    read_files = {name: get_bytes(roberta_files[name]) for name in ROBERTA_FILENAMES}
    write_files(
        tmp_path / "model", read_files | {"notes.txt": b"unread", "training_args.json": b"{}"}
    )
    local = read_text_extractor_metadata(
        extract_corpus("local", f"text.model={tmp_path / 'model'}")
    )[0]
    assert from_hub["weights"] == local["weights"] == compute_legacy_hash(read_files)
    assert "revision" not in local


def test_sharded_checkpoint_is_downloaded_and_hashed_by_its_index(
    hub, tiny_roberta, extract_corpus, tmp_path
):
    directory = tmp_path / "sharded"
    AutoModel.from_pretrained(tiny_roberta).save_pretrained(directory, max_shard_size="60KB")
    AutoTokenizer.from_pretrained(tiny_roberta).save_pretrained(directory)
    files = read_directory_files(directory)
    assert "model.safetensors.index.json" in files
    hub.push(ROBERTA, files | {"model-00001-of-00009.safetensors": b"stale shard"})
    assert read_text_extractor_metadata(extract_corpus("features"))[0][
        "weights"
    ] == compute_legacy_hash(files)
    assert hub.get_downloaded_filenames() == files.keys()


@pytest.mark.parametrize("method", [None, "lora", "full"])
def test_bundle_loads_its_revision_after_main_has_moved(
    hub, roberta_files, changed_files, extract_corpus, train_bundle, tmp_path, method
):
    revision = hub.push(ROBERTA, roberta_files)
    tuning = ["text.finetune=true", f"finetune.method={method}", "finetune.epochs=1"]
    features = extract_corpus("features", *(tuning if method else []))
    bundle = train_bundle(features)
    expected = merc.load(bundle, {"cache_dir": tmp_path / "cache"}).predict(TEXTS)
    call_cli(
        "export", bundle, "--out", tmp_path / "exported", f"--set=cache_dir={tmp_path / 'cache'}"
    )
    hub.push(ROBERTA, changed_files)
    hub.clear_client_cache()
    model = merc.load(tmp_path / "exported", {"cache_dir": tmp_path / "other_cache"})
    pd.testing.assert_frame_equal(model.predict(TEXTS, out=tmp_path / "result"), expected)
    assert read_text_extractor_metadata(features)[0]["revision"] == revision
    assert read_json(bundle / "bundle.json")["extractors"]["text"]["revision"] == revision
    recorded = read_json(tmp_path / "result/run.json")["extractor_models"]
    assert recorded == {"text": {"name": ROBERTA, "revision": revision}}
    if method:
        (encoder,) = (tmp_path / "exported/encoders").iterdir()
        settings = [f"text.encoder={encoder}", f"cache_dir={tmp_path / 'third_cache'}"]
        assert (
            read_text_extractor_metadata(extract_corpus("again", *settings))[0]["revision"]
            == revision
        )


def test_revision_selects_the_commit_and_is_no_part_of_identity(
    hub, roberta_files, changed_files, extract_corpus, train_bundle, tmp_path
):
    first = hub.push(ROBERTA, roberta_files)
    second = hub.push(ROBERTA, roberta_files | {"README.md": b"edited"})
    latest = hub.push(ROBERTA, changed_files)
    directories = [extract_corpus(commit, f"text.revision={commit}") for commit in (first, second)]
    directories.append(extract_corpus("unset"))
    headers = [read_table(directory / "text.parquet")[1] for directory in directories]
    assert [header["extractor"]["revision"] for header in headers] == [first, second, latest]
    assert headers[0]["fingerprint"] == headers[1]["fingerprint"] != headers[2]["fingerprint"]
    bundle = train_bundle(directories[0])
    merc.evaluate(bundle, tmp_path / "report", features=directories[1])
    with pytest.raises(UserError, match="Extract with the same settings"):
        merc.evaluate(bundle, tmp_path / "other_report", features=directories[2])
    with pytest.raises(UserError, match=f"revision {'a' * 40} .RevisionNotFoundError"):
        extract_corpus("unknown", f"text.revision={'a' * 40}")


@pytest.mark.parametrize("section", ["text", "audio", "speech"])
def test_invalid_revision_is_rejected(params, tiny_roberta, section):
    extractor = ["audio.extractor=encoder"] if section == "audio" else []
    with pytest.raises(UserError, match="is a local directory"):
        params(*extractor, f"{section}.model={tiny_roberta}", f"{section}.revision={'a' * 40}")
    with pytest.raises(UserError, match=rf"{section}\.revision is 'main', and must be a full"):
        params(*extractor, f"{section}.revision=main")


@pytest.mark.parametrize("source", ["hub", "directory"])
def test_hash_of_version_0_4_that_covers_unread_files_stays_valid(
    hub, roberta_files, extract_corpus, train_bundle, tmp_path, source
):
    files = roberta_files | {"model.fp32-00001-of-00001.safetensors": b"large and unread"}
    hub.push(ROBERTA, files)
    write_files(tmp_path / "model", {name: get_bytes(content) for name, content in files.items()})
    model_setting = f"text.model={ROBERTA if source == 'hub' else tmp_path / 'model'}"
    features = extract_corpus("features", model_setting)
    bundle = train_bundle(features)
    settings = {"cache_dir": tmp_path / "cache"}
    expected = merc.load(bundle, settings).predict(TEXTS)
    record = read_json(bundle / "bundle.json")
    description = record["extractors"]["text"]
    current_hash, legacy_hash = description["weights"], compute_legacy_hash(files)
    description.pop("revision", None)
    description["weights"] = legacy_hash
    (bundle / "bundle.json").write_text(json.dumps(record))
    pd.testing.assert_frame_equal(merc.load(bundle, settings).predict(TEXTS), expected)
    merc.evaluate(bundle, tmp_path / "report", features=features)

    tuning = ["text.finetune=true", "finetune.epochs=1"]
    (encoder,) = (extract_corpus("tuned", model_setting, *tuning) / "encoders").iterdir()
    (encoder / "base_revision.txt").unlink(missing_ok=True)
    replace_in_file(encoder / "encoder.json", current_hash, legacy_hash)
    extract_corpus("reused", model_setting, f"text.encoder={encoder}")
    assert "model.fp32-00001-of-00001.safetensors" not in hub.get_downloaded_filenames()

    replace_in_file(bundle / "bundle.json", legacy_hash, "0" * 64)
    with pytest.raises(UserError, match="whose files have changed"):
        merc.load(bundle, settings)


def test_pin_survives_a_moved_cache_and_needs_no_request(
    hub, roberta_files, changed_files, extract_corpus, tmp_path, monkeypatch
):
    hub.push(ROBERTA, roberta_files)
    expected = read_text_extractor_metadata(extract_corpus("first"))
    hub.push(ROBERTA, changed_files)
    moved_directory = hub.cache_directory.rename(tmp_path / "moved")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(moved_directory))
    hub.requests.clear()
    assert read_text_extractor_metadata(extract_corpus("second")) == expected
    assert hub.requests == []


def test_pin_of_version_0_4_keeps_its_revision(
    hub, roberta_files, changed_files, extract_corpus, tmp_path
):
    revision = hub.push(ROBERTA, roberta_files)
    hub.push(ROBERTA, changed_files)
    pin_name = hashlib.sha256(json.dumps(ROBERTA).encode()).hexdigest()
    write_files(tmp_path / "cache/models", {pin_name: f"/moved/snapshots/{revision}".encode()})
    assert read_text_extractor_metadata(extract_corpus("features"))[0]["revision"] == revision


def test_interrupted_download_resumes_and_then_works_offline(
    hub, roberta_files, extract_corpus, tmp_path
):
    hub.push(ROBERTA, roberta_files)
    hub.failing_filenames = {"vocab.json"}
    with pytest.raises(UserError, match="403"):
        extract_corpus("partial")
    hub.failing_filenames = set()
    expected = read_text_extractor_metadata(extract_corpus("complete"))
    hub.stop()
    new_cache = f"cache_dir={tmp_path / 'new_cache'}"
    assert read_text_extractor_metadata(extract_corpus("offline", new_cache)) == expected
    with pytest.raises(UserError, match=r"'owner/absent'.*ConnectError.*refused"):
        extract_corpus("absent", "text.model=owner/absent")


def test_whisper_downloads_no_fp32_shards_and_records_its_revision(
    whisper_tiny, campplus, model, hub, params, tmp_path, monkeypatch
):
    from merc.io.hub import download_model_file

    monkeypatch.setattr("merc.speech.embeddings.download_model_file", download_model_file)
    revision = hub.push(WHISPER, fill_repository(WHISPER, whisper_tiny))
    hub.push(WHISPER, {"config.json": b"{}", "model.safetensors": b"later weights"})
    encoder = [f"audio.model={WHISPER}", "audio.extractor=encoder", f"audio.revision={revision}"]
    manifest = write_manifest(tmp_path / "manifest.csv", [{"audio": RECORDING}])
    merc.extract(manifest, tmp_path / "features", modalities="audio", settings=params(*encoder))
    assert read_table(tmp_path / "features/audio.parquet")[1]["extractor"]["revision"] == revision
    expected_filenames = {"config.json", "model.safetensors", "preprocessor_config.json"}
    assert hub.get_downloaded_filenames() == expected_filenames

    speakers_name = "owner/speakers/networks/campplus.pt"
    speakers_revision = hub.push("owner/speakers", {"networks/campplus.pt": campplus})
    overrides = [f"speech.model={WHISPER}", f"speech.revision={revision}"]
    overrides += [f"speakers.model={speakers_name}", f"cache_dir={tmp_path / 'cache'}"]
    labelling = tmp_path / "labelling.csv"
    call_cli("transcribe", RECORDING, "--out", labelling, *(f"--set={item}" for item in overrides))
    table = pd.read_csv(labelling)
    assert "morning" in table.text[0].lower()
    assert set(table.speech_model) == {f"{WHISPER}@{revision}"}
    assert set(table.speakers_model) == {f"{speakers_name}@{speakers_revision}"}
    assert [name for name in hub.get_downloaded_filenames() if "fp32" in name] == []

    loaded = merc.load(model._predictor.bundle_directory, [*overrides, "data.modalities=[text]"])
    assert len(loaded.predict(labelling)) == len(table)
    loaded.predict(RECORDING, out=tmp_path / "result")
    replace_in_file(tmp_path / "result/transcript.vtt", "orning", "ourning")
    loaded.predict(RECORDING, out=tmp_path / "result")
    assert read_json(tmp_path / "result/run.json")["transcript_models"] == {
        "speech": {"name": WHISPER, "revision": revision},
        "speakers": {"name": speakers_name, "revision": speakers_revision},
    }


@pytest.fixture
def deberta_directory(tmp_path):
    """A tiny DeBERTa with v2's convolution, and with v3's files: a pickle and only spm.model."""
    vocabulary = BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["x train dev test y", "Something new: Speaker A"] * 5),
        model_writer=vocabulary,
        vocab_size=40, hard_vocab_limit=False, minloglevel=2,
        pad_id=0, bos_id=1, eos_id=2, unk_id=3,
        pad_piece="[PAD]", bos_piece="[CLS]", eos_piece="[SEP]", unk_piece="[UNK]",
    )  # fmt: skip
    config = DebertaV2Config(
        vocab_size=50, hidden_size=16, num_hidden_layers=2, num_attention_heads=2,
        intermediate_size=32, relative_attention=True, pos_att_type=["c2p", "p2c"],
        conv_kernel_size=3, initializer_range=0.3,
    )  # fmt: skip
    directory = tmp_path / "deberta"
    config.save_pretrained(directory)
    torch.manual_seed(0)
    torch.save(AutoModel.from_config(config).state_dict(), directory / "pytorch_model.bin")
    tokenizer_config = b'{"do_lower_case": false, "vocab_type": "spm"}'
    write_files(
        directory, {"spm.model": vocabulary.getvalue(), "tokenizer_config.json": tokenizer_config}
    )
    return directory


def test_deberta_with_only_spm_model_matches_transformers(hub, deberta_directory, params):
    hub.push(DEBERTA, fill_repository(DEBERTA, deberta_directory))
    table = extract_feature_table(
        [{"text": text} for text in TEXTS], "text", params(f"text.model={DEBERTA}")
    )
    tokenizer = sentencepiece.SentencePieceProcessor(str(deberta_directory / "spm.model"))
    network = AutoModel.from_pretrained(deberta_directory).requires_grad_(False)
    for text, vector in zip(TEXTS, table.vector, strict=True):
        token_ids = torch.tensor([tokenizer.encode(text, add_bos=True, add_eos=True)])
        np.testing.assert_allclose(vector, network(token_ids)[0][0, 0], atol=1e-4)
    assert hub.get_downloaded_filenames() == read_directory_files(deberta_directory).keys()


def test_deberta_with_convolution_is_fine_tuned_in_context(deberta_directory, extract_corpus):
    tuning = "finetune={epochs: 1, form: context, pooling: cls}"
    model_setting = f"text.model={deberta_directory}"
    features = extract_corpus("features", model_setting, "text.finetune=true", tuning)
    assert set(pd.read_parquet(features / "text.parquet").status) == {"ok"}


def test_detector_revision_is_recorded(hub, yunet, params, tmp_path, monkeypatch):
    monkeypatch.delenv("MERC_FACE_DETECTOR_PATH", raising=False)
    revision = hub.push("opencv/face_detection_yunet", {"face_detection_yunet_2023mar.onnx": yunet})
    manifest = write_manifest(
        tmp_path / "m.csv", [{"media": write_talking_clip(tmp_path / "clip.mp4")}]
    )
    settings = params("face.detector=yunet")
    merc.extract(manifest, tmp_path / "features", modalities="face", settings=settings)
    description = read_table(tmp_path / "features/face.parquet")[1]["extractor"]
    assert description["detector_revision"] == revision


def test_optional_networks_fail_fast_offline_and_keep_the_cause(model, hub, tmp_path, monkeypatch):
    from merc.io.hub import download_model_file

    monkeypatch.setattr("merc.speech.embeddings.download_model_file", download_model_file)
    monkeypatch.delenv("MERC_FACE_DETECTOR_PATH", raising=False)
    retry_delays = []
    monkeypatch.setattr(time, "sleep", retry_delays.append)
    hub.stop()
    clip = write_talking_clip(tmp_path / "clip.mp4")
    clip.with_suffix(".csv").write_text("start,end,text\n0,1,Hello\n")
    notes = merc.load(model._predictor.bundle_directory).predict(clip).attrs["notes"]
    failure_notes = [note for note in notes if "could not be downloaded" in note]
    assert ["Connection refused" in note for note in failure_notes] == [True, True]
    assert sum(retry_delays) < 1


def test_downloads_send_no_telemetry_and_restore_the_host_settings(
    hub, roberta_files, extract_corpus, monkeypatch
):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    hub.push(ROBERTA, roberta_files)
    extract_corpus("features")
    paths, user_agents = zip(*hub.requests, strict=True)
    assert [path for path in paths if ROBERTA not in path] == []  # such as hf_xet's token request
    assert [agent for agent in user_agents if "torch/" in agent] == []
    assert (constants.HF_HUB_DISABLE_TELEMETRY, constants.HF_HUB_DISABLE_XET) == (False, False)
