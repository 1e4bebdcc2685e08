"""Rewrites the links in a stored value, and leaves its history alone.

A link is a path, a URI or a workspace id that Cursor follows. History is the text of what was said,
run or read, which stays as it is even where it mentions a path.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from enum import Enum, auto
from operator import is_

from cursorkit.format import keys
from cursorkit.format.blobs.completeness import decode_state
from cursorkit.format.messages.records import STATE_MEMBER
from cursorkit.format.messages.texts import ENCODED_MEMBER
from cursorkit.format.model import Workspace
from cursorkit.limits import MAX_NESTING
from cursorkit.paths.location import Location, parse_uri_object
from cursorkit.paths.mapping import PathMap
from cursorkit.text import bytesearch, jsontext, splicing
from cursorkit.text.jsontext import BadJsonError, Json, to_bytes
from cursorkit.text.protobuf import decode_base64

# Members that hold what was said, run or read, or opaque data. Nothing under them ever changes.
_HISTORY_MEMBERS = frozenset(
    """text rawText thinking name subtitle chatTitle title result rawArgs command parsingResult
    content contents originalContents originalTextLines newTextLines conversationState
    toolCallBinary signature newModelDiffWrtV0 originalModelDiffWrtV0 precomputedDiff
    terminalSelections""".split()  # noqa: SIM905
)
# Tool arguments that are free text or file contents, even when they look like a path.
_FREE_TEXT_ARGUMENTS = frozenset(
    """pattern query prompt description explanation instructions oldString newString old_string
    new_string streamingContent codeEdit patch searchTerm markdown message code lines""".split()  # noqa: SIM905
)
# Members under which any string may be a link.
_LINK_MEMBERS = frozenset(
    """context mentions richText params allAttachedFileCodeChunksUris selectedImages
    fileSelections folderSelections newlyCreatedFiles newlyCreatedFolders nonExistentFiles
    inlineDiffNewlyCreatedResources uri symbolToURI contentKey workspaceIdentifier agentLocation
    agentLocationHistory trackedGitRepos draftTarget gitWorktree planUri""".split()  # noqa: SIM905
)
_MAY_BE_LINK = re.compile(r"[/\\:]")
_MAX_IDS_SEARCHED_SINGLY = 8
_ID_SHAPE = re.compile(rb'[":]([\w-]{12,32})\\*"')
_WORKSPACE_PREFIX = "workspace:"
_MAX_CACHED_LENGTH = 1024
_MAX_CACHED_LINKS = 20_000

_DECODERS: dict[str, Callable[[bytes], bytes]] = {
    STATE_MEMBER: decode_state,
    ENCODED_MEMBER: decode_base64,
}
"""The decoder for each member that holds an encoded protobuf."""


class Scope(Enum):
    """Says which strings of a stored value count as links."""

    CHAT = auto()
    """URI objects and workspace ids change. A bare string changes only under `_LINK_MEMBERS`."""
    LINKS = auto()
    """Every string that is wholly a path, a URI or a workspace id changes."""


def scope_of(key: str) -> Scope:
    """Returns a row's scope for rewriting: `LINKS` for a setting, `CHAT` for a chat or an index."""
    family = keys.family_of(key)
    return Scope.LINKS if family and family.is_setting else Scope.CHAT


def _is_history(name: str, item: Json, scope: Scope) -> bool:
    """Returns True if a JSON member holds history, which must never be rewritten."""
    if name == "richText":  # a document with mentions, or else the message's plain text
        return isinstance(item, str) and not item.startswith("{")
    return name in _HISTORY_MEMBERS or (scope is Scope.LINKS and name in _FREE_TEXT_ARGUMENTS)


class LinkRewriter(ABC):
    """Finds the links in a JSON value and replaces them. A subclass says what each link becomes."""

    def value(self, value: Json, scope: Scope = Scope.CHAT, depth: int = 0) -> Json:
        """Rewrites the links in a parsed value. Returns the same object if nothing changes."""
        if depth > MAX_NESTING:
            raise jsontext.too_deep()
        if isinstance(value, dict):
            return self._rewrite_object(value, scope, depth + 1)
        if isinstance(value, list):
            items = [self.value(item, scope, depth + 1) for item in value]
            return value if all(map(is_, value, items)) else items
        if isinstance(value, str) and scope is Scope.LINKS:
            return self._rewrite_string(value, depth)
        return value

    def data(self, data: bytes, scope: Scope = Scope.CHAT) -> bytes:
        """Rewrites the links in stored JSON, and keeps every other byte as it is.

        Raises `BadJsonError` for a value that can't be rewritten, and so must be left alone.
        """
        value = jsontext.parse_faithfully(data)
        if not isinstance(value, dict | list):
            raise BadJsonError("not a JSON object or array")
        changed = self.value(value, scope)
        return data if changed is value else splicing.splice_bytes(data, value, changed)

    @abstractmethod
    def _rewrite_link(self, text: str) -> str:
        """Returns the replacement for a string that may be a link, or the same text."""

    @abstractmethod
    def _rewrite_uri_object(self, value: dict[str, Json]) -> dict[str, Json]:
        """Returns the replacement for a URI that is stored as an object, or the same object."""

    def _adjust_identifier(self, identifier: dict[str, Json], old_id: Json) -> Json:
        """Lets a subclass adjust a rewritten object whose `id` member has changed."""
        return identifier

    def _rewrite_object(self, value: dict[str, Json], scope: Scope, depth: int) -> Json:
        """Rewrites the links in an object's member names and values, without losing a member."""
        if "scheme" in value and parse_uri_object(value):
            return self._rewrite_uri_object(value)
        changes: dict[str, tuple[str, Json]] = {}
        new_names = set()
        members: Iterable[tuple[str, Json]] = value.items()
        has_plain_names = not _MAY_BE_LINK.search("".join(value))
        if has_plain_names:
            # Only the values can change. Most are empty, and skipping those saves time.
            kinds = (dict, list, str) if scope is Scope.LINKS else (dict, list)
            members = [
                (name, item)
                for name, item in members
                if item and (isinstance(item, kinds) or name in _LINK_MEMBERS)
            ]
        for name, item in members:
            is_plain = has_plain_names or not _MAY_BE_LINK.search(name)
            new_name = name if is_plain else self._rewrite_string(name, depth)
            if new_name != name:
                # If the old and the new name are both present, neither may replace the other.
                if new_name in new_names:
                    continue
                if new_name in value and self._rewrite_string(new_name, depth) == new_name:
                    continue
                new_names.add(new_name)
            new_item = item
            if item and not _is_history(name, item, scope):
                item_scope = Scope.LINKS if name in _LINK_MEMBERS else scope
                new_item = self.value(item, item_scope, depth)
            if new_item is not item or new_name != name:
                changes[name] = new_name, new_item
        if not changes:
            return value
        result = dict(changes.get(name, (name, item)) for name, item in value.items())
        if len(result) < len(value):  # two members would end up with the same name
            return value
        if "id" in changes:
            return self._adjust_identifier(result, value["id"])
        return result

    def _rewrite_string(self, text: str, depth: int) -> str:
        """Rewrites a string that is a link, or the links inside a string that holds JSON."""
        if text[:1] not in ("{", "["):
            mapped = self._rewrite_link(text)
            return text if mapped == text else mapped  # callers detect a change by identity
        try:
            inner = jsontext.parse_faithfully(text)
        except BadJsonError:
            return text
        changed = self.value(inner, Scope.LINKS, depth)
        return text if changed is inner else splicing.splice(text, inner, changed)


class LinkSwapper(LinkRewriter):
    """Replaces each link that exactly matches a key of a table of replacements."""

    def __init__(self, replacements: Mapping[str, str]) -> None:
        self._replacements = replacements

    def _rewrite_link(self, text: str) -> str:
        return self._replacements.get(text, text)

    def _rewrite_uri_object(self, value: dict[str, Json]) -> dict[str, Json]:
        swapped = {
            name: self._rewrite_link(item) for name, item in value.items() if isinstance(item, str)
        }
        is_unchanged = swapped.items() <= value.items()
        return value if is_unchanged else value | swapped


class Relinker(LinkRewriter):
    """Rewrites links so that they point to the new paths and workspace ids of moved folders."""

    def __init__(
        self, paths: PathMap, workspaces: Mapping[str, Workspace], home: Location | None = None
    ) -> None:
        """Takes the path mapping, the new workspace of each old id, and the folder `~` means."""
        self.paths = paths
        self.workspaces = workspaces
        self.fixed_keys: Collection[str] = ()
        """The `ofsContent:` keys that could not be renamed. Links to them must not change."""
        self._home = home
        self._old_path_fragments = paths.needles()
        self._old_ids = {to_bytes(old) for old, new in workspaces.items() if old != new.id}
        self._link_cache: dict[str, str] = {}

    @staticmethod
    def union(relinkers: Sequence["Relinker"]) -> "Relinker":
        """Combines several relinkers into one that applies all of their moves."""
        workspaces: dict[str, Workspace] = {}
        for relinker in relinkers:
            workspaces.update(relinker.workspaces)
        paths = PathMap.union([relinker.paths for relinker in relinkers])
        return Relinker(paths, workspaces, relinkers[0]._home)

    def may_apply(self, data: bytes) -> bool:
        """Checks quickly for an old path or workspace id. False means that no link can change."""
        lowered = bytesearch.lower(data)
        for fragment in self._old_path_fragments:
            if bytesearch.contains(lowered, fragment):
                return True
        # With many workspaces, one search for anything shaped like an id beats a search for each.
        if len(self._old_ids) > _MAX_IDS_SEARCHED_SINGLY:
            return not self._old_ids.isdisjoint(_ID_SHAPE.findall(data))
        return any(bytesearch.contains(data, workspace_id) for workspace_id in self._old_ids)

    def data(self, data: bytes, scope: Scope = Scope.CHAT) -> bytes:
        if self.may_apply(data):
            return super().data(data, scope)
        jsontext.check_structure(data)
        return data

    def content_key(self, key: str) -> str:
        """Returns an `ofsContent:<chat>:<uri>` key with its URI changed to the file's new place."""
        if key in self.fixed_keys:
            return key
        _, chat_id, uri = keys.parse(key)
        return keys.ORIGINAL_FILE.key(chat_id, self.paths.text(uri)) if uri else key

    def workspace_key(self, key: str) -> str:
        """Returns a key with the new workspace id in place of an old one after its prefix."""
        family, workspace_id, _ = keys.parse(key)
        if family and family.owner is keys.Owner.WORKSPACE and workspace_id in self.workspaces:
            after_id = key.removeprefix(family.key(workspace_id))
            return family.key(self.workspaces[workspace_id].id) + after_id
        return key

    def _rewrite_uri_object(self, value: dict[str, Json]) -> dict[str, Json]:
        return self.paths.uri_object(value)

    def _adjust_identifier(self, identifier: dict[str, Json], old_id: Json) -> Json:
        """Makes a workspace identifier use the exact URI that its new id was computed from."""
        workspace = self.workspaces.get(old_id) if isinstance(old_id, str) else None
        location = workspace.location if workspace else None
        for name in ("uri", "configPath"):
            stored = parse_uri_object(identifier.get(name))
            if location and stored and stored.uri() != location.uri():
                identifier[name] = location.uri_object(self.paths.target)
        return identifier

    def _rewrite_link(self, text: str) -> str:
        if keys.ORIGINAL_FILE.has(text):
            return self.content_key(text)
        if len(text) > _MAX_CACHED_LENGTH:
            return self.paths.text(text)
        mapped = self._link_cache.get(text)
        if mapped is None:
            if len(self._link_cache) > _MAX_CACHED_LINKS:
                self._link_cache.clear()
            mapped = self._map_id_or_path(text)
            self._link_cache[text] = mapped
        return mapped

    def _map_id_or_path(self, text: str) -> str:
        """Returns the new form of a workspace id, a path under `~`, or any other path or URI."""
        if workspace := self.workspaces.get(text):
            return workspace.id
        if workspace := self.workspaces.get(text.removeprefix(_WORKSPACE_PREFIX)):
            return _WORKSPACE_PREFIX + workspace.id
        if self._home and text[:2] in ("~/", "~\\"):
            home = self._home.fs_path(self.paths.platform)
            mapped = self.paths.text(home + text[1:])
            is_at_home = mapped.startswith((home + "/", home + "\\"))
            return "~" + mapped[len(home) :] if is_at_home else mapped
        return self.paths.text(text)


def without_encoded(value: Json, must_go: Callable[[bytes], bool], depth: int = 0) -> Json:
    """Returns a copy of a value without the encoded protobuf members that `must_go` selects.

    These members are agent states and binary tool calls. `must_go` is given their decoded bytes.
    """
    if depth >= MAX_NESTING:
        return value
    if isinstance(value, list):
        return [without_encoded(item, must_go, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for name, item in value.items():
        if name in _DECODERS and isinstance(item, str):
            decoded = _DECODERS[name](to_bytes(item))
            if must_go(decoded):
                continue
        kept[name] = without_encoded(item, must_go, depth + 1)
    return kept
