"""Maps old paths to new ones in every stored spelling, and counts the mentions that remain."""

import copy
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from cursorkit.paths.location import Location, Platform, parse_native, parse_uri, parse_uri_object

_STORAGE_ANCHOR = re.compile(r"/(?=workspaceStorage/|\.cursor/(?:projects|plans)/)")
_LONGEST_PATH = 32_767
Condition = Callable[[Location, Location], bool]


class PathMap:
    """Maps paths by whole segments from the start, once, so `app` never catches `app-v2`.

    `storage` maps places inside Cursor's own directories, whose absolute path is known only to
    the machine that wrote the link. Keys start at `workspaceStorage/` or `.cursor/`. A
    value is a replacement for just that part, or a whole new location. With `whole_only`, a rule
    does not cover what lies under its path.
    """

    def __init__(
        self,
        rules: Iterable[tuple[Location, Location]],
        platform: Platform,
        *,
        target: Platform | None = None,
        storage: Mapping[str, str | Location] | None = None,
        case_sensitive: bool = False,
        whole_only: bool = False,
        applies: Condition = lambda old, new: True,
    ) -> None:
        self.rules = list(rules)
        self._whole_only = whole_only
        self.platform = platform
        self.target = target or platform
        self.storage = dict(storage or {})
        self._folding = Platform.LINUX if case_sensitive else platform
        self._index([(old, new, applies) for old, new in self.rules])

    def _index(self, rules: list[tuple[Location, Location, Condition]]) -> None:
        self._by_rule = lru_cache(4096)(self._apply_rules)  # the same files are named many times
        self._by_key = {rule[0].key(self._folding): rule for rule in rules}
        self._lengths = sorted({len(key) for key in self._by_key}, reverse=True)
        self._remotes = {(old.scheme, old.authority) for old, _, _ in rules if old.is_remote}

    @staticmethod
    def union(maps: Sequence["PathMap"]) -> "PathMap":
        """Each path is mapped once, by the deepest rule of any of the maps."""
        united = copy.copy(maps[0])
        united.rules = [rule for each in maps for rule in each.rules]
        united.storage = {old: new for each in maps for old, new in each.storage.items()}
        united._index([rule for each in reversed(maps) for rule in each._by_key.values()])
        return united

    def location(self, location: Location) -> Location | None:
        """Where `location` is now, or None if no rule covers it."""
        moved = self._in_storage(location) or self._by_rule(location)
        if moved and location.path.endswith("/") and not moved.path.endswith("/"):
            return replace(moved, path=moved.path + "/")
        return moved

    def _apply_rules(self, location: Location) -> Location | None:
        key = location.key(self._folding)
        for length in self._lengths:
            if rule := self._by_key.get(key[:length]):
                old, new, applies = rule
                rest = location.segments[len(old.segments) :]
                if ".." in rest or (rest and self._whole_only):
                    return None
                if new.key(self._folding)[:2] == key[:2]:
                    new = replace(new, authority=location.authority)
                moved = new.join(*rest)
                return moved if applies(location, moved) else None
        return None

    def _in_storage(self, location: Location) -> Location | None:
        anchor = _STORAGE_ANCHOR.search(location.path) if self.storage else None
        if anchor is None:
            return None
        segments = location.path[anchor.end() :].rstrip("/").split("/")
        for length in range(min(len(segments), 8), 1, -1):
            if new := self.storage.get("/".join(segments[:length])):
                if isinstance(new, str):
                    new = replace(location, path=location.path[: anchor.end()] + new)
                return new.join(*segments[length:])
        return None

    def text(self, text: str) -> str:
        """Map a string that is wholly a URI or a path, keeping its kind of spelling."""
        if len(text) > _LONGEST_PATH or "\n" in text:
            return text
        if text[:1] in "/\\" or text[1:2] == ":":
            return self._native(text)
        return self._uri(text) if ":/" in text[:24] else text

    def _uri(self, text: str) -> str:
        # A real query or fragment first; then `#` and `?` as unencoded parts of a name.
        for cut in dict.fromkeys((len(re.split("[?#]", text, maxsplit=1)[0]), len(text))):
            location = parse_uri(text[:cut])
            if location and (moved := self.location(location)):
                return text if moved == location else moved.uri() + text[cut:]
        return text

    def _native(self, text: str) -> str:
        location = parse_native(text, self.platform)
        if location is None:
            return text
        # Tools on a remote host record bare paths.
        places = [location, *(Location(location.path, *remote) for remote in self._remotes)]
        for place in places:
            if moved := self.location(place):
                return text if moved == place else self._spell_like(text, location, moved)
        return text

    def _spell_like(self, text: str, before: Location, moved: Location) -> str:
        if self.platform is not Platform.WINDOWS or self.target is not Platform.WINDOWS:
            return moved.path if moved.is_remote else moved.fs_path(self.target)
        if text.startswith("/") and before.has_drive and moved.has_drive:
            return moved.path
        native = moved.fs_path(Platform.WINDOWS)
        return native if "\\" in text else native.replace("\\", "/")

    def uri_object(self, value: dict[str, Any]) -> dict[str, Any]:
        """Map a URI object together with its cached spellings, which Cursor trusts."""
        location = parse_uri_object(value)
        moved = location and self.location(location)
        if not moved or moved == location:
            return value
        result = {**value, "path": moved.path, "scheme": moved.scheme, "authority": moved.authority}
        if not moved.authority and value.get("authority") != "":
            del result["authority"]
        for name in ("fsPath", "_fsPath"):
            if isinstance(value.get(name), str):
                result[name] = moved.fs_path(self.target)
        for name in ("external", "_formatted"):
            if isinstance(cached := value.get(name), str):
                tail = re.search("[?#].*", cached)
                has_tail = tail and (value.get("query") or value.get("fragment"))
                result[name] = moved.uri() + (tail[0] if tail and has_tail else "")
        if self.target is not Platform.WINDOWS:
            result.pop("_sep", None)
        elif "fsPath" in result and self.platform is not Platform.WINDOWS:
            result["_sep"] = 1
        return result

    def needles(self) -> list[bytes]:
        """Lower-case ASCII, one of which is in any text that holds a path we would map."""
        words = {b"workspacestorage", b".cursor"} if self.storage else set()
        for old, _ in self.rules:
            for part in (old.name, old.path):
                runs = re.findall("[A-Za-z0-9]+", unicodedata.normalize("NFC", part))
                word = max(runs, key=len, default="")
                if len(word) >= 3:
                    words.add(word.lower().encode())
                    break
            else:
                return [b""]
        return sorted(words)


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
