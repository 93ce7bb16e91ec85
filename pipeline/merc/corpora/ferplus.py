"""Reads FER+ (Barsoum et al. 2016): greyscale face crops with ten annotator votes each."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from merc.errors import UserError
from merc.io.tabular import read_rows

EXPRESSIONS = (
    "neutral",
    "happiness",
    "surprise",
    "sadness",
    "anger",
    "disgust",
    "fear",
    "contempt",
)
# The number of validation images per expression, which is the prior of the calibrated network.
VALIDATION_COUNTS = (1335, 899, 456, 412, 319, 34, 74, 24)
CROP_SIZE = 48  # pixels
IMAGE_DIRECTORIES = {
    "Training": "FER2013Train",
    "PublicTest": "FER2013Valid",
    "PrivateTest": "FER2013Test",
}


def remove_class_prior(probabilities: Sequence[float]) -> np.ndarray:
    """Rescale the probabilities of `EXPRESSIONS` from FER+'s class prior to a uniform prior.

    Under FER+'s prior, the most probable expression of a talking face is neutral.
    """
    likelihoods = np.divide(probabilities, VALIDATION_COUNTS)
    return likelihoods / likelihoods.sum()


@dataclass(frozen=True)
class FerPlusSplit:
    """The images of one FER+ split, with the annotators' votes for each expression."""

    images: np.ndarray  # (image_count, 48, 48), uint8
    votes: np.ndarray  # (image_count, 8)

    @property
    def majority_labels(self) -> np.ndarray:
        """The index of each image's most voted expression. The lowest index wins a tie."""
        return self.votes.argmax(1)

    def compute_duplicate_mask(self, other: Self) -> np.ndarray:
        """Return an (image_count,) mask of the images that have an exact duplicate in `other`."""
        other_images = {image.tobytes() for image in other.images}
        return np.array([image.tobytes() in other_images for image in self.images])


def read_ferplus(root: Path, usage: str) -> FerPlusSplit:
    """Read one split, without the images whose most voted class is "unknown" or "not a face".

    Args:
        root: The directory that contains fer2013new.csv and the image directories.
        usage: The split, which is a key of `IMAGE_DIRECTORIES`.
    """
    table_path = root / "fer2013new.csv"
    vote_columns = [*EXPRESSIONS, "unknown", "nf"]
    images = []
    votes = []
    for row in read_rows(table_path, ["usage", "image_name", *vote_columns]):
        image_name = row.get("image_name")
        if row.get("usage") != usage or not image_name:
            continue
        vote_counts = [row.parse_integer(column) for column in vote_columns]
        if np.argmax(vote_counts) >= len(EXPRESSIONS):
            continue
        path = root / IMAGE_DIRECTORIES[usage] / image_name
        image = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) if path.is_file() else None
        if image is None or image.shape != (CROP_SIZE, CROP_SIZE):
            raise row.create_error(f"{path} is not a readable {CROP_SIZE} x {CROP_SIZE} image.")
        images.append(image)
        votes.append(vote_counts[: len(EXPRESSIONS)])
    if not images:
        raise UserError(f"{table_path} has no usable {usage} rows.")
    return FerPlusSplit(np.stack(images), np.array(votes))
