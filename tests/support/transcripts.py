"""Builds and inspects transcripts."""

from merc.transcripts.formats import read_transcript


def list_turns(transcript):
    return [(turn.start, turn.end, turn.speaker, turn.text) for turn in transcript.turns]


def parse_text(path, content, media_name="talk.mp4"):
    path.write_text(content, encoding="utf-8")
    return read_transcript(path, path.with_name(media_name))


def format_srt(texts):
    """Return one cue of a second for each of `texts`."""
    clocks = [f"{n // 3600:02}:{n // 60 % 60:02}:{n % 60:02},000" for n in range(len(texts) + 1)]
    return "".join(f"{clocks[n]} --> {clocks[n + 1]}\n{text}\n\n" for n, text in enumerate(texts))
