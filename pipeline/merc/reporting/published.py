"""Test scores that others have published, with their evaluation protocols."""

from typing import NamedTuple


class PublishedScore(NamedTuple):
    system: str
    weighted_f1: float  # in percent
    protocol: str


def _list_graph_model_scores(
    dmhg_leds: float, graphsmile: float, graphsmile_rerun: float
) -> list[PublishedScore]:
    return [
        PublishedScore(
            "DMHG-LEDS",
            dmhg_leds,
            "From its paper: three modalities, 10 seeds; the epoch selection rule is not stated.",
        ),
        PublishedScore(
            "GraphSmile",
            graphsmile,
            "From a secondary source: three modalities; its code selects the epoch on test.",
        ),
        PublishedScore(
            "GraphSmile",
            graphsmile_rerun,
            "From one unreviewed public rerun: 5 seeds, epoch selected on dev.",
        ),
    ]


# By corpus and task.
PUBLISHED_SCORES: dict[tuple[str, str | None], list[PublishedScore]] = {
    ("iemocap", "six"): _list_graph_model_scores(73.29, 72.81, 68.09),
    ("meld", "emotion"): [
        *_list_graph_model_scores(66.55, 66.71, 65.48),
        PublishedScore(
            "EmotionFlow on RoBERTa-base",
            65.05,
            "From its paper: text only, fine-tuned with a prompt and a CRF.",
        ),
        PublishedScore(
            "EmotionFlow on RoBERTa-large",
            66.50,
            "From its README: text only, fine-tuned with a prompt and a CRF.",
        ),
        PublishedScore(
            "RoBERTa-base",
            62.35,
            "From EmotionFlow's ablation: text only, without the prompt and the CRF.",
        ),
    ],
    ("mosei", "seven"): _list_graph_model_scores(46.54, 44.93, 43.99),
}
