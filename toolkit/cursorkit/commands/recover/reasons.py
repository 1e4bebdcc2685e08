"""Why a row is set aside. The codes are part of the stored format."""

from enum import StrEnum


class RowStatus(StrEnum):
    EXACT = "exact"
    DERIVED = "derived"
    OLDER = "older"
    DOUBTFUL = "doubtful"
    PARTIAL = "partial"


class Reason(StrEnum):
    NEWER_VERSION = "newer-version"
    MAYBE_REUSED = "pages-maybe-reused"
    BAD_CONTENT = "bad-content"
    UNVERIFIABLE = "unverifiable"
    UNCOMMITTED = "uncommitted"
    OVERWRITTEN = "overwritten"
    PAGES_MISSING = "pages-missing"
    NO_KEY = "no-key"
