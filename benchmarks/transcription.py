"""Compares merc's ASR with plain faster-whisper on the same int8 model, including startup.

    python benchmarks/transcription.py RECORDING transcribe plain batched [--reference TRANSCRIPT]
    python benchmarks/transcription.py RECORDING predict again plain

`transcribe` runs without diarization. `predict` runs everything from a cold cache, and `again`
repeats it. `plain` and `batched` are faster-whisper's two pipelines. All use greedy decoding, VAD,
language detection and word timestamps. The model is converted before any timing starts.
"""

import argparse
import csv
import os
import sys
import tempfile
from pathlib import Path


def run_faster_whisper(model_path: str, recording_path: str, output_path: str, mode: str) -> None:
    """Transcribe to a CSV file. `mode` is "plain" or "batched"."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    model = WhisperModel(model_path, "cpu", compute_type="int8", cpu_threads=os.cpu_count())
    pipeline = BatchedInferencePipeline(model) if mode == "batched" else model
    segments, _ = pipeline.transcribe(
        recording_path, beam_size=1, word_timestamps=True, vad_filter=True
    )
    with Path(output_path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["start", "end", "text"])
        writer.writerows((segment.start, segment.end, segment.text) for segment in segments)


def build_command(
    mode: str, recording_path: str, model_path: Path, work_directory: Path
) -> tuple[list[str], Path]:
    """Return the command line of `mode`, and the path of the transcript that it writes."""
    output_path = work_directory / f"{mode}.csv"
    merc = [sys.executable, "-m", "merc_flows"]
    arguments = [recording_path, "--whisper", f"--set=speech.model={model_path}"]
    if mode == "transcribe":
        arguments += ["--set=speakers.model=none", f"--set=cache_dir={work_directory}/words"]
        return [*merc, "transcribe", *arguments, f"--out={output_path}"], output_path
    if mode in ("predict", "again"):
        result_directory = work_directory / "result"
        arguments += [f"--set=cache_dir={work_directory}/all", f"--out={result_directory}"]
        return [*merc, "predict", *arguments], result_directory / "predictions.csv"
    arguments = [str(model_path), recording_path, str(output_path), mode]
    return [sys.executable, __file__, "--baseline", *arguments], output_path


def compare_modes(recording_path: str, reference_path: Path | None, modes: list[str]) -> None:
    """Print each mode's time, peak memory and, with a reference transcript, word error rate."""
    # These imports are local, so that they do not add to the baseline's startup time.
    from extraction import measure_command
    from words import read_transcript_text, word_error_rate

    from merc.config.resolved import load_params
    from merc.io.pretrained import resolve_model
    from merc.speech.whisper_conversion import ensure_ctranslate2_model

    config = load_params([], None).transcription_config
    cache_directory = config.machine.cache
    source = resolve_model("speech", config.speech.model, config.speech.revision, cache_directory)
    model_path = ensure_ctranslate2_model(source, cache_directory)
    with tempfile.TemporaryDirectory() as directory:
        for mode in modes:
            command, output_path = build_command(mode, recording_path, model_path, Path(directory))
            seconds, gigabytes = measure_command(command)
            line = f"{mode}: {seconds:.1f} s, {gigabytes:.2f} GB"
            if reference_path:
                reference = read_transcript_text(reference_path)
                error_rate = word_error_rate(reference, read_transcript_text(output_path))
                line += f", word error rate {error_rate:.1f}%"
            print(line, flush=True)


def main() -> None:
    if sys.argv[1:2] == ["--baseline"]:  # the subprocess that `build_command` starts
        run_faster_whisper(*sys.argv[2:])
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording")
    parser.add_argument(
        "modes", nargs="+", choices=["transcribe", "predict", "again", "plain", "batched"]
    )
    parser.add_argument("--reference", type=Path)
    arguments = parser.parse_args()
    compare_modes(arguments.recording, arguments.reference, arguments.modes)


if __name__ == "__main__":
    main()
