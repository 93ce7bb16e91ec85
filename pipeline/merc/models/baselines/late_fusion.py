"""Late fusion baseline: a weighted sum of the log odds of one logistic regression per modality."""

from merc.models.settings import ClassifierSettings


class LateFusion(ClassifierSettings):
    """Stacking without a network. Fitting is deterministic, so all seeds give the same model."""

    context_views = ("speaker",)
