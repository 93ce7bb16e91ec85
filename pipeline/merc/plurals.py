"""Formats counts for messages, with the noun in the matching grammatical number."""


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    """Return, for example, "1 turn" or "1,200 turns". `plural` defaults to `singular` + "s".

    A verb that has to agree goes into both forms: `format_count(n, "turn is", "turns are")`.
    """
    if count == 1:
        return f"1 {singular}"
    return f"{count:,} {plural or singular + 's'}"
