"""The operating systems whose path rules we follow."""

import unicodedata
from enum import StrEnum


class Platform(StrEnum):
    """An operating system, by whose rules paths are spelled and compared."""

    LINUX = "linux"
    MACOS = "macos"
    WINDOWS = "windows"

    def fold(self, name: str) -> str:
        """A form that is equal for two names of one file, on this system's usual volume."""
        if self is Platform.LINUX:
            return name
        if self is Platform.MACOS:
            name = unicodedata.normalize("NFC", name)
        return name.lower()
