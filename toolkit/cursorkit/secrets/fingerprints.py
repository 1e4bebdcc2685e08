"""Names a secret by a short hash, which a reader can't use to confirm a guess at a password.

A token that nobody could guess gets its plain SHA-256, which its owner can work out anywhere. Any
other secret is hashed with a key that stays with the user who runs cursorkit.
"""

import hashlib
import hmac
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from cursorkit.errors import CursorkitError
from cursorkit.secrets.literals import key_lines
from cursorkit.secrets.plausible import is_unguessable
from cursorkit.secrets.rules import compiled, rule_book
from cursorkit.sources.versioned import parse_versioned
from cursorkit.system import disk, host
from cursorkit.system.files import read_small

KEY_FILE = "fingerprint-key.json"
_FORMAT = "cursorkit-fingerprint-key"
_VERSION = 1
_DIGITS = 12
_KEY_BYTES = 32


@dataclass(frozen=True)
class _KeyFile:
    """Holds the content of the file that stores the key."""

    key: str


def fingerprint_of(secret: bytes) -> str:
    """Returns a secret's fingerprint. A private key gets one however its lines are laid out."""
    if lines := key_lines(secret):
        digest = hashlib.sha256(b"".join(lines))
        return digest.hexdigest()[:_DIGITS]
    if is_unguessable(secret) or compiled(f"^{rule_book().any_token}$").match(secret):
        return hashlib.sha256(secret).hexdigest()[:_DIGITS]
    key = _key_in(host.state_directory() / KEY_FILE)
    return hmac.new(key, secret, "sha256").hexdigest()[:_DIGITS]


@cache
def _key_in(file: Path) -> bytes:
    """Returns the key in a file, and makes the file if there is none.

    Where the file can't be made, the key is new and lasts for this run only.
    """
    key = os.urandom(_KEY_BYTES).hex()
    if not os.path.lexists(file):
        content = json.dumps({"format": _FORMAT, "version": _VERSION, "key": key})
        with suppress(OSError):
            disk.write_once(file, content.encode())
    if os.path.exists(file):
        try:
            key = parse_versioned(file, read_small(file), _KeyFile, _FORMAT, _VERSION).key
        except ValueError as error:
            raise CursorkitError(
                f"{file} is damaged ({error}). Restore it, or delete it: passwords then get new "
                "fingerprints."
            ) from None
    return key.encode()
