"""Searches and translates bytes with the faster StringZilla, where that is installed.

StringZilla has wheels for only some Pythons. The others use the methods of `bytes`.
"""

from collections.abc import Callable

contains: Callable[[bytes, bytes], bool]
translate: Callable[[bytes, bytes], bytes]
try:
    import stringzilla  # type: ignore[import-not-found, unused-ignore]
except ImportError:
    contains, translate = bytes.__contains__, bytes.translate
else:
    contains, translate = stringzilla.contains, stringzilla.translate

_TO_LOWER_CASE = bytes(range(256)).lower()


def lower(data: bytes) -> bytes:
    """Returns bytes with their ASCII letters in lower case."""
    return translate(data, _TO_LOWER_CASE)
