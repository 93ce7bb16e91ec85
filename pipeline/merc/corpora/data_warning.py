"""A warning about a corpus's rows that can be displayed without identifying them."""

from dataclasses import dataclass, field

MAX_EXAMPLE_COUNT = 3


@dataclass(frozen=True)
class DataWarning:
    """A warning that keeps the corpus's names and text separate from its message.

    Attributes:
        message: The warning, without a final period. It appears in redacted reports, so it must
            contain no dialogue name, speaker name, utterance id or text from the corpus.
        examples: Names or text from the corpus that illustrate the message.
    """

    message: str
    examples: tuple[str, ...] = field(default=(), repr=False)

    def format_text(self, *, include_examples: bool) -> str:
        """Return the message, followed by the first examples if `include_examples` is true."""
        if not (include_examples and self.examples):
            return f"{self.message}."
        examples = ", ".join(map(repr, self.examples[:MAX_EXAMPLE_COUNT]))
        return f"{self.message}, as in {examples}."
