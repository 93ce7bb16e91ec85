"""Typed records for the JSON headers of an extract directory's Parquet tables."""

from dataclasses import dataclass, field
from typing import Any, Self

from merc.io.tables import Header

MEDIA_DIGEST_KEYS = ("media", "audio")


@dataclass(frozen=True)
class ManifestMetadata:
    """The header of manifest.parquet.

    Attributes:
        corpus: The corpus's name.
        labels: The class names, in the order of the class indices.
        task: The name of the label set, if the corpus has several.
        notice: A text that is displayed with every score on this corpus.
        settings: The recorded `data` settings. None for an import, and for merc 0.4.0 or earlier.
        fold_count: The number of cross-validation folds, or 0 for a single split.
    """

    corpus: str
    labels: list[str]
    task: str | None = None
    notice: str | None = None
    settings: dict[str, Any] | None = None
    fold_count: int = 0

    @classmethod
    def from_header(cls, header: Header) -> Self:
        """Convert a header that `read_table` has validated."""
        return cls(
            corpus=header["corpus"],
            labels=header["labels"],
            task=header["task"],
            notice=header["notice"],
            settings=header.get("settings"),
            fold_count=header.get("folds", 0),
        )

    def to_header(self) -> Header:
        """Return the stored keys and values. Optional keys are omitted if they are unset."""
        header: Header = {
            "corpus": self.corpus,
            "labels": self.labels,
            "task": self.task,
            "notice": self.notice,
        }
        if self.settings is not None:
            header["settings"] = self.settings
        if self.fold_count:
            header["folds"] = self.fold_count
        return header


@dataclass(frozen=True)
class FeatureTableMetadata:
    """The header of one modality's feature table.

    Attributes:
        extractor: The extractor's description, or None if the modality was not extracted.
        fingerprint: A hash that identifies the extractor, if it is known.
        precision: "float32" or "bfloat16", or None if merc did not compute the vectors.
        media_digests: The combined hash of each kind of input file, by MEDIA_DIGEST_KEYS.
        fold_extractors: The extractor's description for each fold. Empty if all folds share one.
    """

    extractor: dict[str, Any] | None = None
    fingerprint: str | None = None
    precision: str | None = None
    media_digests: dict[str, str] = field(default_factory=dict)
    fold_extractors: list[Any] = field(default_factory=list)

    @classmethod
    def from_header(cls, header: Header) -> Self:
        """Convert a header that `read_table` has validated."""
        return cls(
            extractor=header["extractor"],
            fingerprint=header.get("fingerprint"),
            precision=header.get("precision"),
            media_digests={key: header[key] for key in MEDIA_DIGEST_KEYS if key in header},
            fold_extractors=header.get("by_fold", []),
        )

    def to_header(self) -> Header:
        """Return the stored keys and values. Optional keys are omitted if they are unset."""
        header: Header = {"extractor": self.extractor, "fingerprint": self.fingerprint}
        if self.precision:
            header["precision"] = self.precision
        if self.fold_extractors:
            header["by_fold"] = self.fold_extractors
        return header | self.media_digests
