"""Finds the speaker embedding network, and computes embeddings with it."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kaldi_native_fbank
import numpy as np

from merc.errors import UserError
from merc.hardware import count_cpu_cores
from merc.io.atomic import create_file_atomically
from merc.io.digests import compute_digest, compute_file_digest
from merc.io.hub import HubError, ModelFile, download_model_file
from merc.io.sources import compute_code_identity
from merc.media.audio import SAMPLE_RATE
from merc.media.audio_buffer import AudioBuffer
from merc.media.container import Span
from merc.settings import resolve_workspace_path

DEFAULT_MODEL = (
    "csukuangfj/speaker-embedding-models/"
    "3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx"
)
DEFAULT_MODEL_SHA256 = "aa3cfc16963a10586a9393f5035d6d6b57e98d358b347f80c2a30bf4f00ceba2"
MODEL_PATH_VARIABLE = "MERC_SPEAKER_MODEL_PATH"
CHECKPOINT_SUFFIXES = (".pt", ".pth", ".bin")
MEL_BIN_COUNT = 80
TARGET_RMS = 0.05  # without normalization, a quiet recording would reach Kaldi's energy floor
MIN_SAMPLE_COUNT = SAMPLE_RATE // 2  # a shorter waveform is repeated


def _resolve_configured_model(name: str) -> ModelFile:
    path = resolve_workspace_path(Path(name))
    if path.is_file():
        return ModelFile(path.absolute())
    problem = f"The speaker network {name!r} is not a file"
    remedy = f"Name a file in speakers.model or {MODEL_PATH_VARIABLE}."
    if path.is_absolute() or name.count("/") < 2:
        raise UserError(f"{problem}. {remedy}")
    try:
        return download_model_file(name)
    except HubError as error:
        raise UserError(f"{problem}, and the hub did not supply it ({error}). {remedy}") from error


def resolve_speaker_model(name: str | None) -> ModelFile:
    """Return the network that `name` or MERC_SPEAKER_MODEL_PATH selects, or else the default.

    Raises:
        HubError: If the default network cannot be downloaded.
        UserError: If a selected network is unavailable, or the default has a wrong checksum.
    """
    name = name or os.environ.get(MODEL_PATH_VARIABLE)
    if name:
        return _resolve_configured_model(name)
    model_file = download_model_file(DEFAULT_MODEL)
    if compute_file_digest(model_file.path) != DEFAULT_MODEL_SHA256:
        raise UserError(
            f"{model_file.path} does not have CAM++'s checksum. Delete it, and run again."
        )
    return model_file


def _ensure_onnx_model(model_path: Path, cache_directory: Path) -> Path:
    """Return `model_path`, or its cached ONNX export if it is a PyTorch checkpoint."""
    if model_path.suffix.lower() not in CHECKPOINT_SUFFIXES:
        return model_path
    exporter_identity = compute_code_identity(["merc.speech.campplus"])
    cache_key = compute_digest([compute_file_digest(model_path), exporter_identity])
    onnx_path = cache_directory / "voices" / f"{cache_key}.onnx"
    if not onnx_path.exists():
        from merc.speech.campplus import export_onnx

        with create_file_atomically(onnx_path) as temp_path:
            export_onnx(model_path, temp_path)
    return onnx_path


def compute_fbank(waveform: np.ndarray) -> np.ndarray:
    """Return Kaldi's mean-normalized log mel features of 16 kHz audio, (frame_count, 80)."""
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither = 0
    options.mel_opts.num_bins = MEL_BIN_COUNT
    fbank = kaldi_native_fbank.OnlineFbank(options)
    waveform = np.resize(waveform, max(len(waveform), MIN_SAMPLE_COUNT))
    waveform = waveform * TARGET_RMS / (waveform.std() + 1e-9)
    fbank.accept_waveform(SAMPLE_RATE, waveform.tolist())
    features = np.stack([fbank.get_frame(index) for index in range(fbank.num_frames_ready)])
    return features - features.mean(axis=0)


class SpeakerEmbedder:
    """Computes speaker embeddings with ONNX Runtime.

    Args:
        model_path: An ONNX network that reads 80 mel bins, or a PyTorch checkpoint of CAM++.
        cache_directory: The root of merc's cache, which stores the export of a checkpoint.
    """

    def __init__(self, model_path: Path, cache_directory: Path) -> None:
        from merc.io.onnx import create_onnx_session

        try:
            self._session = create_onnx_session(_ensure_onnx_model(model_path, cache_directory))
            self._embed_waveform(np.zeros(0))  # fails if the network expects another input
        except Exception as error:  # torch and ONNX Runtime have no common exception class
            raise UserError(
                f"{model_path} is neither an ONNX network that reads {MEL_BIN_COUNT} mel bands, "
                f"nor a checkpoint of CAM++ ({str(error).splitlines()[0]}). Check speakers.model."
            ) from error

    def _embed_waveform(self, waveform: np.ndarray) -> np.ndarray:
        inputs = {self._session.get_inputs()[0].name: compute_fbank(waveform)[None]}
        embedding = self._session.run(None, inputs)[0].ravel()
        return embedding / np.linalg.norm(embedding)

    def embed_segments(self, segments: Sequence[tuple[AudioBuffer, Sequence[Span]]]) -> np.ndarray:
        """Return unit-norm embeddings, (segment_count, embedding_dim).

        Args:
            segments: For each embedding, the audio and the spans of it to concatenate.
        """

        def embed_segment(segment: tuple[AudioBuffer, Sequence[Span]]) -> np.ndarray:
            audio, spans = segment
            return self._embed_waveform(np.hstack([audio.read(span) for span in spans]))

        with ThreadPoolExecutor(count_cpu_cores()) as executor:
            return np.stack(list(executor.map(embed_segment, segments)))
