"""Checks finished output for the bytes of known secrets, without the rules or the masker.

The masker decodes each text. This check goes the other way: it encodes each secret, and searches
the output as it is stored. So a gap in the masker is not a gap here too.
"""

import base64
import html
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote_from_bytes

from cursorkit.errors import VerificationError
from cursorkit.secrets.literals import LiteralSet, spellings_of
from cursorkit.secrets.matching import Hit
from cursorkit.text.jsontext import to_bytes, to_text

_MIN_LENGTH = 8
# A plain word or a number may be part of the output's own structure, which is never masked.
_LIKE_STRUCTURE = re.compile(rb"[A-Za-z_ -]{0,19}|[0-9]{0,19}")


def _base64_forms(value: bytes) -> Iterator[bytes]:
    """Yields the base64 digits that a value gives, wherever in a longer text it begins."""
    for start in range(3):
        end = len(value) - (len(value) - start) % 3  # only whole groups of three bytes
        yield base64.b64encode(value[start:end])
        yield base64.urlsafe_b64encode(value[start:end])


def _stored_forms(value: bytes) -> set[bytes]:
    """Returns the byte strings by which a secret would show in a file."""
    forms = {
        *spellings_of(value),
        *_base64_forms(value),
        to_bytes(html.escape(to_text(value))),
        quote_from_bytes(value, safe="").encode(),
        value.hex().encode(),
        value.hex().upper().encode(),
    }
    return {form for form in forms if len(form) >= _MIN_LENGTH}


class LeakCheck:
    """Searches bytes for known secrets, plain and encoded."""

    def __init__(self, hits: Iterable[Hit], *, with_plain_words: bool = False) -> None:
        """`with_plain_words` also looks for passwords that are mere words or numbers."""
        self._hit_by_form = {
            form: hit
            for hit in hits
            if len(hit.value) >= _MIN_LENGTH
            if with_plain_words or not _LIKE_STRUCTURE.fullmatch(hit.value)
            for form in _stored_forms(hit.value)
        }
        self._forms = LiteralSet(self._hit_by_form)

    def secrets_in(self, data: bytes) -> set[Hit]:
        """Returns the secrets of which the data holds a whole form."""
        occurrences = self._forms.occurrences(data)
        return {self._hit_by_form[found.string] for found in occurrences if found.is_whole}

    def require_none(self, data: bytes, output: object) -> None:
        """Raises `VerificationError` if data that was masked for `output` still holds a secret."""
        for hit in self.secrets_in(data):
            raise VerificationError(
                f"A secret ({hit.kind} {hit.fingerprint}) is left after masking, so {output} was "
                "not written. `cursorkit audit --all` says where it stands. Leave that chat out, "
                "and report this as a bug in cursorkit."
            )
