"""Searches bytes with StringZilla, which is faster, on the Pythons that it has wheels for."""

from collections.abc import Callable

contains: Callable[[bytes, bytes], bool]
translate: Callable[[bytes, bytes], bytes]
try:
    import stringzilla  # type: ignore[import-not-found, unused-ignore]
except ImportError:
    contains, translate = bytes.__contains__, bytes.translate
else:
    contains, translate = stringzilla.contains, stringzilla.translate
