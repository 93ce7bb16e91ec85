"""Measures the time and peak memory of `merc extract`, on a corpus built from a few real clips.

    python benchmarks/extraction.py CLIPS clips MINUTES       # many clips with distinct hashes
    python benchmarks/extraction.py CLIPS recording MINUTES [--every SECONDS]   # one long file

CLIPS is a directory of MP4 clips with the same stream formats, such as MELD's dev_splits_complete.
"""

import argparse
import csv
import itertools
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import av
import psutil

UTTERANCE_SECONDS = 3
CLIP_GAP_SECONDS = Fraction(1, 10)
BASELINE_SCRIPT = Path(__file__).with_name("per_clip.py")
DEMO_MANIFEST = Path(__file__).parents[1] / "data/demo/manifest.csv"

MediaSpan = tuple[Path, float | None, float | None]  # the file, and the start and end in seconds


def read_demo_words() -> list[str]:
    with DEMO_MANIFEST.open(encoding="utf-8") as file:
        return " ".join(row["text"] for row in csv.DictReader(file)).split()


def concatenate_clips(clip_paths: list[Path], output_path: Path) -> float:
    """Remux the clips into one file, and return its duration in seconds."""
    offset = Fraction(0)
    with av.open(str(output_path), "w") as output:
        output.metadata["title"] = output_path.name  # so that no two files have the same hash
        output_streams: dict[str, av.stream.Stream] = {}
        for clip_path in clip_paths:
            with av.open(str(clip_path)) as source:
                streams = (source.streams.video[0], source.streams.audio[0])
                if not output_streams:
                    for stream in streams:
                        output_streams[stream.type] = output.add_stream_from_template(stream)
                for packet in source.demux(streams):
                    if not packet.stream or not packet.size:
                        continue
                    if packet.pts is None or packet.dts is None:
                        continue
                    shift = round(offset / packet.time_base)
                    packet.pts += shift
                    packet.dts += shift
                    packet.stream = output_streams[packet.stream.type]
                    output.mux(packet)
                offset += Fraction(source.duration or 0, av.time_base)
            if len(clip_paths) > 1:
                offset += CLIP_GAP_SECONDS
    return float(offset)


def write_corpus(
    clip_paths: list[Path], shape: str, minutes: float, interval_seconds: float, directory: Path
) -> float:
    """Write the media and manifest.csv, and return the total seconds of the utterances.

    Args:
        clip_paths: The source clips, which are repeated as needed.
        shape: "clips" for one file per utterance, or "recording" for one long file.
        minutes: The duration of the media.
        interval_seconds: The time between the starts of a recording's utterances.
        directory: The output directory.
    """
    spans: list[MediaSpan] = []
    if shape == "clips":
        speech_seconds = 0.0
        sources = itertools.cycle(clip_paths)
        while speech_seconds < 60 * minutes:
            path = directory / f"{len(spans)}.mp4"
            speech_seconds += concatenate_clips([next(sources)], path)
            spans.append((path, None, None))
    else:
        path = directory / "long.mp4"
        repeat_count = round(60 * minutes / concatenate_clips(clip_paths, path) + 0.5)
        concatenate_clips(clip_paths * repeat_count, path)
        for index in range(int(60 * minutes / interval_seconds)):
            start = interval_seconds * index
            spans.append((path, start, start + UTTERANCE_SECONDS))
        speech_seconds = UTTERANCE_SECONDS * len(spans)
    words = read_demo_words()
    with (directory / "manifest.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["dialogue", "text", "media", "start", "end"])
        for index, span in enumerate(spans):
            text = " ".join(random.Random(index).choices(words, k=8))
            writer.writerow([index // 10, text, *span])
    return speech_seconds


def measure_command(command: list[str]) -> tuple[float, float]:
    """Run `command`, and return its wall time in seconds and its largest process's peak GB."""
    start_time = time.perf_counter()
    peak_bytes = 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            processes = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, *(member.memory_info().rss for member in processes))
        time.sleep(0.1)
    if process.returncode:
        sys.exit(f"Failed with exit status {process.returncode}: {' '.join(command)}")
    return time.perf_counter() - start_time, peak_bytes / 1e9


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("clips", type=Path)
    parser.add_argument("shape", choices=["clips", "recording"])
    parser.add_argument("minutes", type=float)
    parser.add_argument(
        "--every", type=float, default=3.6, help="seconds between a recording's utterances"
    )
    parser.add_argument(
        "--beside", metavar="EVERY", help="with clips, also run per_clip.py on one clip in EVERY"
    )
    parser.add_argument(
        "--predict", action="store_true", help="with a recording, time `merc predict` instead"
    )
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    clip_paths = sorted(arguments.clips.glob("*.mp4"))
    with tempfile.TemporaryDirectory() as directory:
        input_seconds = write_corpus(
            clip_paths, arguments.shape, arguments.minutes, arguments.every, Path(directory)
        )
        merc = [sys.executable, "-m", "merc_flows"]
        manifest_path = f"{directory}/manifest.csv"
        cache_option = f"--set=cache_dir={directory}/cache"
        if arguments.predict:
            input_seconds = 60 * arguments.minutes
            predict = [*merc, "predict", f"{directory}/long.mp4", "--out", f"{directory}/result"]
            predict += ["--transcript", manifest_path, cache_option]
            commands = {"cold": predict, "cached": predict}
        else:
            extract = [*merc, "extract", manifest_path, cache_option]
            extract += ["--out", f"{directory}/features"]
            check = [*merc, "check", manifest_path, cache_option]
            commands = {"cold": extract, "cached": extract, "check": check}
        for name, command in commands.items():
            seconds, gigabytes = measure_command(command)
            speed = input_seconds / seconds
            print(
                f"{name}: {seconds:.1f} s for {input_seconds:.0f} s ({speed:.1f}x real time), "
                f"peak {gigabytes:.2f} GB in one process",
                flush=True,
            )
        if arguments.beside:
            baseline = [sys.executable, str(BASELINE_SCRIPT), manifest_path, arguments.beside]
            subprocess.run(baseline, check=True)
            subprocess.run([*baseline, "--floor"], check=True)


if __name__ == "__main__":
    main()
