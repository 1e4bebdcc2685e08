"""Defines the grades of recovered rows, and the reasons for setting a row aside.

The codes are part of the stored format.
"""

from enum import StrEnum


class RowStatus(StrEnum):
    """Grades how far a recovered row can be trusted."""

    EXACT = "exact"  # whole, and the newest version that was found
    DERIVED = "derived"  # a chat's header, built from its entry in an index
    OLDER = "older"  # whole, but the key has a newer version
    DOUBTFUL = "doubtful"  # every byte was found, but some may not be the row's own
    PARTIAL = "partial"  # some of the bytes are missing


class Reason(StrEnum):
    """Says why a row is not graded exact."""

    NEWER_VERSION = "newer-version"
    MAYBE_REUSED = "pages-maybe-reused"  # its overflow pages may have served another row since
    BAD_CONTENT = "bad-content"  # its value fails the check for its kind, such as a hash
    UNVERIFIABLE = "unverifiable"  # nothing can confirm its bytes
    UNCOMMITTED = "uncommitted"  # its page is from a write that was not shown to be committed
    OVERWRITTEN = "overwritten"  # other data has replaced a part of it
    PAGES_MISSING = "pages-missing"  # its chain of overflow pages can't be followed to the end
    NO_KEY = "no-key"  # it is text from overflow pages whose cell is gone
