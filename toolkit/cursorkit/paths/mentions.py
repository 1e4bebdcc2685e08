"""Counts how often a path is mentioned in stored text."""

import re
from urllib.parse import quote

from cursorkit.paths.location import Location
from cursorkit.paths.platform import Platform

_NAME_GOES_ON = rb"(?![\w%\x80-\xff-]|\.\w)"


def _spellings(location: Location, platform: Platform) -> set[bytes]:
    path = location.path[1:] if location.has_drive else location.path
    forms = {path, quote(path, safe="/", errors="surrogatepass")}
    if platform is Platform.WINDOWS:
        # Backslashes double at each level of JSON in JSON.
        forms |= {path.replace("/", "\\" * count) for count in (1, 2, 4)}
    encoded = {form.encode("utf-8", "surrogatepass") for form in forms}
    return {form.lower() for form in encoded} if platform is Platform.WINDOWS else encoded


class MentionCounter:
    """A count for the preview, by spelling alone: `/p/app copy` counts as `/p/app`."""

    def __init__(self, old: Location, new: Location, platform: Platform) -> None:
        self._folds = platform is Platform.WINDOWS
        self._old = self._patterns(old, platform)
        self._new = self._patterns(new, platform) if old.contains(new, platform) else []

    @staticmethod
    def _patterns(location: Location, platform: Platform) -> list[re.Pattern[bytes]]:
        return [
            re.compile(re.escape(form) + _NAME_GOES_ON) for form in _spellings(location, platform)
        ]

    def count(self, data: bytes) -> int:
        text = data.lower() if self._folds else data
        old, new = (
            sum(len(each.findall(text)) for each in side) for side in (self._old, self._new)
        )
        return max(old - new, 0)
