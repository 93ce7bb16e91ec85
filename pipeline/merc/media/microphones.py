"""Detects recordings that have one speaker per channel or track, and suppresses crosstalk."""

from itertools import permutations
from pathlib import Path

import numpy as np

from merc.media.audio_buffer import POWER_FRAME_SECONDS, AudioBuffer
from merc.media.channel import DOWNMIX, Channel
from merc.media.container import Span, open_media

PROBE_SECONDS = 120  # enough to recognize ordinary stereo without decoding all of it
MIN_ACTIVE_POWER = 1e-6  # relative to full scale
MIN_ACTIVE_POWER_RATIO = 1e-3  # relative to the 99th percentile of the recording's frame powers
DOMINANCE_POWER_RATIO = 8  # of a dominant channel to every other channel
MIN_DOMINANT_SECONDS = 0.4
MIN_DOMINATED_FRACTION = 0.4  # of the active frames; a film's panned effects reach far less
CROSSTALK_WINDOW_FRAMES = 16
MIN_CROSSTALK_CORRELATION = 0.75
MIN_CROSSTALK_ATTENUATION = 2  # an amplitude ratio


def _stack_frame_powers(buffers: list[AudioBuffer]) -> np.ndarray:
    """Return the (channel_count, frame_count) powers, padded with zeros to the longest buffer."""
    powers = [buffer.frame_powers for buffer in buffers]
    frame_count = max(map(len, powers))
    return np.stack([np.pad(row, (0, frame_count - len(row))) for row in powers])


def _select_dominant_channels(buffers: list[AudioBuffer]) -> list[AudioBuffer]:
    """Return the buffers that are at times far louder than all others, or none if that is rare."""
    powers = _stack_frame_powers(buffers)
    if not powers.size:
        return []
    second_power, max_power = np.sort(powers, axis=0)[-2:]
    threshold = max(MIN_ACTIVE_POWER, MIN_ACTIVE_POWER_RATIO * np.quantile(max_power, 0.99))
    is_active = max_power > threshold
    is_dominated = is_active & (max_power > DOMINANCE_POWER_RATIO * second_power)
    if is_dominated.sum() <= MIN_DOMINATED_FRACTION * is_active.sum():
        return []
    frame_counts = np.bincount(powers.argmax(axis=0)[is_dominated], minlength=len(buffers))
    return [
        buffer
        for buffer, frame_count in zip(buffers, frame_counts, strict=True)
        if frame_count * POWER_FRAME_SECONDS >= MIN_DOMINANT_SECONDS
    ]


def _suppress_crosstalk(buffers: list[AudioBuffer]) -> None:
    """Mute each window whose amplitude envelope is an attenuated copy of another channel's."""
    powers = _stack_frame_powers(buffers)
    powers = np.pad(powers, ((0, 0), (0, -powers.shape[1] % CROSSTALK_WINDOW_FRAMES)))
    envelopes = np.sqrt(powers).reshape(len(buffers), -1, CROSSTALK_WINDOW_FRAMES)
    levels = np.linalg.norm(envelopes, axis=2)  # (channel_count, window_count)
    normalized = envelopes - envelopes.mean(axis=2, keepdims=True)
    normalized /= np.linalg.norm(normalized, axis=2, keepdims=True) + 1e-12
    for target, source in permutations(range(len(buffers)), 2):
        correlations = (normalized[target] * normalized[source]).sum(axis=1)
        is_attenuated = MIN_CROSSTALK_ATTENUATION * levels[target] < levels[source]
        is_crosstalk = is_attenuated & (correlations > MIN_CROSSTALK_CORRELATION)
        for window_index in np.flatnonzero(is_crosstalk).tolist():
            start = window_index * CROSSTALK_WINDOW_FRAMES * POWER_FRAME_SECONDS
            end = (window_index + 1) * CROSSTALK_WINDOW_FRAMES * POWER_FRAME_SECONDS
            buffers[target].mute_span(Span(start, end))


def _separate_channels(path: Path, channel_count: int) -> list[AudioBuffer]:
    """Return the dominant channels of the default track, if it has at least two."""
    channels = [Channel(channel_index=index) for index in range(channel_count)]
    probes = [AudioBuffer(path, channel, PROBE_SECONDS) for channel in channels]
    buffers = _select_dominant_channels(probes)
    if buffers and probes[0].duration >= PROBE_SECONDS:
        buffers = _select_dominant_channels([AudioBuffer(path, channel) for channel in channels])
    return buffers if len(buffers) > 1 else []


def separate_microphones(path: Path) -> list[AudioBuffer]:
    """Return the audio of each track or channel of `path` that holds a separate microphone.

    The list is empty if the downmix of the default track should be used for all speakers.
    """
    with open_media(path) as media:
        tracks = media.list_primary_tracks()
        layout = media.get_audio_stream(DOWNMIX).codec_context.layout
    buffers = []
    if len(tracks) > 1:
        buffers = _select_dominant_channels([AudioBuffer(path, track) for track in tracks])
    is_surround = any(channel.name == "LFE" for channel in layout.channels)
    if not buffers and layout.nb_channels > 1 and not is_surround:
        buffers = _separate_channels(path, layout.nb_channels)
    if len(buffers) > 1:
        _suppress_crosstalk(buffers)
    return buffers
