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

# `.cursor` alone is common in code. A separator follows it: plain, escaped or percent-encoded.
_STORAGE_NEEDLES = (b"workspacestorage", b".cursor/", b".cursor\\", b".cursor%")
_STORAGE_ANCHOR = re.compile(r"/(?=workspaceStorage/|\.cursor/(?:projects|plans)/)")
_MAX_PATH_LENGTH = 32_767
_END_OF_NAME = rb"(?![\w%\x80-\xff-]|\.\w)"

Condition = Callable[[Location, Location], bool]
"""Returns True if a path may be mapped, given its old and its new location."""


def always(old: Location, new: Location) -> bool:
    """Lets every path be mapped. This is the default `Condition`."""
    return True


class PathMap:
    """Maps old paths to new ones, by rules that each move one folder or file.

    A rule matches whole segments from the start, so `app` never catches `app-v2`, and a path is
    mapped only once. With `whole_only`, a rule does not cover what lies under its path. `applies`
    can veto the mapping of a single path.

    `storage` maps places inside Cursor's own directories, whose absolute path is known only to the
    machine that wrote the link. Its keys start at `workspaceStorage/` or `.cursor/`. A value is a
    replacement for just that part, or a whole new location.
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
        applies: Condition = always,
    ) -> None:
        self.rules = list(rules)
        self._whole_only = whole_only
        self.platform = platform
        """The system by whose rules the old paths are spelled."""
        self.target = target or platform
        """The system by whose rules the new paths are spelled."""
        self.storage = dict(storage or {})
        self._key_platform = Platform.LINUX if case_sensitive else platform
        self._index_rules([(old, new, applies) for old, new in self.rules])

    def __getstate__(self) -> dict[str, Any]:
        """Gives pickle all but the cache, which a helper process makes for itself."""
        return {name: value for name, value in vars(self).items() if name != "_apply_rules_cached"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._index_rules(list(self._rules_by_key.values()))

    def _index_rules(self, rules: list[tuple[Location, Location, Condition]]) -> None:
        """Builds the tables that look up rules by their old location, and an empty cache."""
        # The same files are named many times.
        self._apply_rules_cached = lru_cache(4096)(self._apply_rules)
        self._rules_by_key = {rule[0].key(self._key_platform): rule for rule in rules}
        self._key_lengths = sorted({len(key) for key in self._rules_by_key}, reverse=True)
        self._remotes = {(old.scheme, old.authority) for old, _, _ in rules if old.is_remote}

    @staticmethod
    def union(maps: Sequence["PathMap"]) -> "PathMap":
        """Combines maps into one, which maps each path once, by the deepest rule of any of them."""
        combined = copy.copy(maps[0])
        combined.rules = [rule for path_map in maps for rule in path_map.rules]
        combined.storage = {old: new for path_map in maps for old, new in path_map.storage.items()}
        # Of two rules for one location, the earlier map's is indexed last, and so wins.
        rules = [rule for path_map in reversed(maps) for rule in path_map._rules_by_key.values()]
        combined._index_rules(rules)
        return combined

    def location(self, location: Location) -> Location | None:
        """Returns the new location of `location`, or None if no rule covers it."""
        moved = self._map_in_storage(location) or self._apply_rules_cached(location)
        if moved and location.path.endswith("/") and not moved.path.endswith("/"):
            return replace(moved, path=moved.path + "/")
        return moved

    def _apply_rules(self, location: Location) -> Location | None:
        """Maps a location by the deepest rule that matches. Returns None if it is not mapped."""
        key = location.key(self._key_platform)
        for length in self._key_lengths:
            if rule := self._rules_by_key.get(key[:length]):
                old, new, applies = rule
                rest = location.segments[len(old.segments) :]
                if ".." in rest or (rest and self._whole_only):
                    return None
                # In a move on one host, the host keeps the spelling that it had.
                if new.key(self._key_platform)[:2] == key[:2]:
                    new = replace(new, authority=location.authority)
                moved = new.join(*rest)
                return moved if applies(location, moved) else None
        return None

    def _map_in_storage(self, location: Location) -> Location | None:
        """Maps a location inside Cursor's own directories by `storage`, or returns None."""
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
        """Maps a string that is wholly a URI or a path, keeping its kind of spelling.

        Any other string is returned unchanged.
        """
        if len(text) > _MAX_PATH_LENGTH or "\n" in text:
            return text
        if text[:1] in "/\\" or text[1:2] == ":":
            return self._map_native_path(text)
        return self._map_uri(text) if ":/" in text[:24] else text

    def _map_uri(self, text: str) -> str:
        """Maps a URI string, keeping its query and fragment."""
        # First take `?` or `#` as the start of a query or fragment, and then as part of a name.
        without_query = re.split("[?#]", text, maxsplit=1)[0]
        for path_end in dict.fromkeys((len(without_query), len(text))):
            location = parse_uri(text[:path_end])
            if location is None:
                continue
            if moved := self.location(location):
                return text if moved == location else moved.uri() + text[path_end:]
        return text

    def _map_native_path(self, text: str) -> str:
        """Maps an absolute path, which may be local or on one of the rules' remote hosts."""
        location = parse_native(text, self.platform)
        if location is None:
            return text
        # Tools on a remote host record bare paths.
        candidates = [location, *(Location(location.path, *remote) for remote in self._remotes)]
        for candidate in candidates:
            if moved := self.location(candidate):
                return text if moved == candidate else self._spell_like(text, location, moved)
        return text

    def _spell_like(self, text: str, before: Location, moved: Location) -> str:
        """Spells `moved` as a path for the target system, in the style of the old `text`."""
        if self.platform is not Platform.WINDOWS or self.target is not Platform.WINDOWS:
            return moved.path if moved.is_remote else moved.fs_path(self.target)
        if text.startswith("/") and before.has_drive and moved.has_drive:
            return moved.path
        native = moved.fs_path(Platform.WINDOWS)
        return native if "\\" in text else native.replace("\\", "/")

    def uri_object(self, value: dict[str, Any]) -> dict[str, Any]:
        """Maps a URI object together with its cached spellings, which Cursor trusts."""
        location = parse_uri_object(value)
        if location is None:
            return value
        moved = self.location(location)
        if not moved or moved == location:
            return value
        result = {**value, "path": moved.path, "scheme": moved.scheme, "authority": moved.authority}
        if not moved.authority and value.get("authority") != "":
            del result["authority"]
        for name in ("fsPath", "_fsPath"):
            if isinstance(value.get(name), str):
                result[name] = moved.fs_path(self.target)
        for name in ("external", "_formatted"):
            cached_uri = value.get(name)
            if isinstance(cached_uri, str):
                result[name] = moved.uri()
                query_and_fragment = re.search("[?#].*", cached_uri)
                if query_and_fragment and (value.get("query") or value.get("fragment")):
                    result[name] += query_and_fragment[0]
        if self.target is not Platform.WINDOWS:
            result.pop("_sep", None)
        elif "fsPath" in result and self.platform is not Platform.WINDOWS:
            result["_sep"] = 1
        return result

    def needles(self) -> list[bytes]:
        """Returns words for a quick search: any text that holds a mapped path contains one.

        The words are lower-case ASCII. If a rule has no usable word, the only word is the empty
        one, which matches every text.
        """
        words = set(_STORAGE_NEEDLES) if self.storage else set()
        for old in (old for old, new in self.rules if old != new):
            for part in (old.name, old.path):
                runs = re.findall("[A-Za-z0-9]+", unicodedata.normalize("NFC", part))
                word = max(runs, key=len, default="")
                if len(word) >= 3:
                    words.add(word.lower().encode())
                    break
            else:
                return [b""]
        return sorted(words)


def _spellings(location: Location, platform: Platform) -> set[bytes]:
    """Returns the byte strings that may spell a location in stored data. Lower case on Windows."""
    path = location.path[1:] if location.has_drive else location.path
    forms = {path, quote(path, safe="/", errors="surrogatepass")}
    if platform is Platform.WINDOWS:
        # Backslashes double at each level of JSON in JSON.
        forms |= {path.replace("/", "\\" * count) for count in (1, 2, 4)}
    encoded = {form.encode("utf-8", "surrogatepass") for form in forms}
    return {form.lower() for form in encoded} if platform is Platform.WINDOWS else encoded


class MentionCounter:
    """Counts the mentions of an old path in stored data, for the preview of a move.

    It goes by spelling alone, so `/p/app copy` counts as `/p/app`.
    """

    def __init__(self, old: Location, new: Location, platform: Platform) -> None:
        self._ignores_case = platform is Platform.WINDOWS
        self._old_patterns = self._compile_patterns(old, platform)
        self._new_patterns = (
            self._compile_patterns(new, platform) if old.contains(new, platform) else []
        )

    @staticmethod
    def _compile_patterns(location: Location, platform: Platform) -> list[re.Pattern[bytes]]:
        """Compiles a pattern for each spelling of a location."""
        return [
            re.compile(re.escape(form) + _END_OF_NAME) for form in _spellings(location, platform)
        ]

    def count(self, data: bytes) -> int:
        """Counts the mentions of the old path, less those of a new path that lies under it."""
        text = data.lower() if self._ignores_case else data
        old_mentions = sum(len(pattern.findall(text)) for pattern in self._old_patterns)
        new_mentions = sum(len(pattern.findall(text)) for pattern in self._new_patterns)
        return max(old_mentions - new_mentions, 0)
