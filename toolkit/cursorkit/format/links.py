"""Rewrites the links in a stored value, and leaves its history alone."""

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


class Scope(Enum):
    CHAT = auto()
    """URI objects and workspace ids change. A bare string changes only under a link member."""
    LINKS = auto()
    """Every string that is wholly a path, a URI or a workspace id changes."""


# What was said, run or read, and what is opaque. Nothing under these members ever changes.
_HISTORY = frozenset(
    """text rawText thinking name subtitle chatTitle title result rawArgs command parsingResult
    content contents originalContents originalTextLines newTextLines conversationState
    toolCallBinary signature newModelDiffWrtV0 originalModelDiffWrtV0 precomputedDiff
    terminalSelections""".split()  # noqa: SIM905
)
# Arguments of a tool that are words or file contents, even when they look like a path.
_WORDS_IN_ARGUMENTS = frozenset(
    """pattern query prompt description explanation instructions oldString newString old_string
    new_string streamingContent codeEdit patch searchTerm markdown message code lines""".split()  # noqa: SIM905
)
_LINK_MEMBERS = frozenset(
    """context mentions richText params allAttachedFileCodeChunksUris selectedImages
    fileSelections folderSelections newlyCreatedFiles newlyCreatedFolders nonExistentFiles
    inlineDiffNewlyCreatedResources uri symbolToURI contentKey workspaceIdentifier agentLocation
    agentLocationHistory trackedGitRepos draftTarget gitWorktree""".split()  # noqa: SIM905
)
_MAY_BE_LINK = re.compile(r"[/\\:]")
_FEW_IDS = 8
_ID_SHAPE = re.compile(rb'[":]([\w-]{12,32})\\*"')
_WORKSPACE_PREFIX = "workspace:"


def scope_of(key: str) -> Scope:
    """For a row that is a chat's, or an index of chats."""
    family = keys.family_of(key)
    return Scope.LINKS if family and family.is_setting else Scope.CHAT


def _is_history(name: str, item: Json, scope: Scope) -> bool:
    if name == "richText":  # a document with mentions, or else the message's plain text
        return isinstance(item, str) and not item.startswith("{")
    return name in _HISTORY or (scope is Scope.LINKS and name in _WORDS_IN_ARGUMENTS)


class LinkRewriter(ABC):
    """Knows which strings of a value are links. A subclass says what each becomes."""

    def value(self, value: Json, scope: Scope = Scope.CHAT, depth: int = 0) -> Json:
        """Returns the very same object where nothing in it changes."""
        if depth > MAX_NESTING:
            raise jsontext.too_deep()
        if isinstance(value, dict):
            return self._object(value, scope, depth + 1)
        if isinstance(value, list):
            items = [self.value(item, scope, depth + 1) for item in value]
            return value if all(map(is_, value, items)) else items
        if isinstance(value, str) and scope is Scope.LINKS:
            return self._string(value, depth)
        return value

    def data(self, data: bytes, scope: Scope = Scope.CHAT) -> bytes:
        """Raises `BadJsonError` for a value that must be left as it is."""
        value = jsontext.parse_faithfully(data)
        if not isinstance(value, dict | list):
            raise BadJsonError("not a JSON object or array")
        changed = self.value(value, scope)
        return data if changed is value else splicing.splice_bytes(data, value, changed)

    @abstractmethod
    def _link(self, text: str) -> str: ...

    @abstractmethod
    def _uri_object(self, value: dict[str, Json]) -> dict[str, Json]: ...

    def _identifier(self, identifier: dict[str, Json], old_id: Json) -> Json:
        return identifier

    def _object(self, value: dict[str, Json], scope: Scope, depth: int) -> Json:
        if "scheme" in value and parse_uri_object(value):
            return self._uri_object(value)
        changes: dict[str, tuple[str, Json]] = {}
        taken = set()
        members: Iterable[tuple[str, Json]] = value.items()
        if has_plain_names := not _MAY_BE_LINK.search("".join(value)):  # most members are empty
            kinds = (dict, list, str) if scope is Scope.LINKS else (dict, list)
            members = [
                (name, item)
                for name, item in members
                if item and (isinstance(item, kinds) or name in _LINK_MEMBERS)
            ]
        for name, item in members:
            is_plain = has_plain_names or not _MAY_BE_LINK.search(name)
            new_name = name if is_plain else self._string(name, depth)
            if new_name != name:
                if new_name in taken or (
                    new_name in value and self._string(new_name, depth) == new_name
                ):
                    continue  # both spellings are there, and neither may replace the other
                taken.add(new_name)
            new_item = item
            if item and not _is_history(name, item, scope):
                new_item = self.value(item, Scope.LINKS if name in _LINK_MEMBERS else scope, depth)
            if new_item is not item or new_name != name:
                changes[name] = new_name, new_item
        if not changes:
            return value
        result = dict(changes.get(name, (name, item)) for name, item in value.items())
        if len(result) < len(value):
            return value
        return self._identifier(result, value["id"]) if "id" in changes else result

    def _string(self, text: str, depth: int) -> str:
        if text[:1] not in ("{", "["):
            return text if (mapped := self._link(text)) == text else mapped
        try:
            inner = jsontext.parse_faithfully(text)
        except BadJsonError:
            return text
        changed = self.value(inner, Scope.LINKS, depth)
        return text if changed is inner else splicing.splice(text, inner, changed)


class LinkSwapper(LinkRewriter):
    """Replaces the links that are exactly one of some strings."""

    def __init__(self, replacements: Mapping[str, str]) -> None:
        self._replacements = replacements

    def _link(self, text: str) -> str:
        return self._replacements.get(text, text)

    def _uri_object(self, value: dict[str, Json]) -> dict[str, Json]:
        swapped = {n: self._link(item) for n, item in value.items() if isinstance(item, str)}
        return value if swapped.items() <= value.items() else value | swapped


class Relinker(LinkRewriter):
    """Makes links follow folders that moved."""

    def __init__(
        self, paths: PathMap, workspaces: Mapping[str, Workspace], home: Location | None = None
    ) -> None:
        """`workspaces` gives the new workspace of each old id. `home` is what `~` stands for."""
        self.paths = paths
        self.workspaces = workspaces
        self.fixed_keys: Collection[str] = ()
        """`ofsContent:` keys that could not be renamed, so that links to them must stay."""
        self._home = home
        self._needles = paths.needles()
        self._ids = set(map(to_bytes, workspaces))
        self._mapped: dict[str, str] = {}

    @staticmethod
    def union(relinkers: Sequence["Relinker"]) -> "Relinker":
        workspaces = {old: new for each in relinkers for old, new in each.workspaces.items()}
        paths = PathMap.union([each.paths for each in relinkers])
        return Relinker(paths, workspaces, relinkers[0]._home)

    def may_apply(self, data: bytes) -> bool:
        """False only if nothing in these bytes can change."""
        lowered = data.lower()
        if any(bytesearch.contains(lowered, needle) for needle in self._needles):
            return True
        # The ids of a few workspaces are looked for one by one, and those of many by their shape.
        if len(self._ids) > _FEW_IDS:
            return not self._ids.isdisjoint(_ID_SHAPE.findall(data))
        return any(bytesearch.contains(data, workspace_id) for workspace_id in self._ids)

    def data(self, data: bytes, scope: Scope = Scope.CHAT) -> bytes:
        if self.may_apply(data):
            return super().data(data, scope)
        jsontext.check_structure(data)
        return data

    def content_key(self, key: str) -> str:
        """The new name of an `ofsContent:<chat>:<uri>` key."""
        if key in self.fixed_keys:
            return key
        _, chat_id, uri = keys.parse(key)
        return keys.ORIGINAL_FILE.key(chat_id, self.paths.text(uri)) if uri else key

    def workspace_key(self, key: str) -> str:
        """Returns the new name of a key in which a workspace's id follows the prefix."""
        family, workspace_id, rest = keys.parse(key)
        if family and family.owner is keys.Owner.WORKSPACE and workspace_id in self.workspaces:
            return family.key(self.workspaces[workspace_id].id, rest)
        return key

    def _uri_object(self, value: dict[str, Json]) -> dict[str, Json]:
        return self.paths.uri_object(value)

    def _identifier(self, identifier: dict[str, Json], old_id: Json) -> Json:
        """An identifier must name its workspace just as the id was computed."""
        workspace = self.workspaces.get(old_id) if isinstance(old_id, str) else None
        for name in ("uri", "configPath"):
            stored = parse_uri_object(identifier.get(name))
            if (
                workspace
                and workspace.location
                and stored
                and stored.uri() != workspace.location.uri()
            ):
                identifier[name] = workspace.location.uri_object(self.paths.target)
        return identifier

    def _link(self, text: str) -> str:
        if keys.ORIGINAL_FILE.has(text):
            return self.content_key(text)
        if len(text) > 1024:
            return self.paths.text(text)
        if (mapped := self._mapped.get(text)) is None:
            if len(self._mapped) > 20_000:
                self._mapped.clear()
            mapped = self._mapped[text] = self._short_string(text)
        return mapped

    def _short_string(self, text: str) -> str:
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


_DECODERS: dict[str, Callable[[bytes], bytes]] = {
    STATE_MEMBER: decode_state,
    ENCODED_MEMBER: decode_base64,
}


def without_encoded(value: Json, must_go: Callable[[bytes], bool], depth: int = 0) -> Json:
    """Less each such member whose decoded bytes `must_go`."""
    if isinstance(value, list) and depth < MAX_NESTING:
        return [without_encoded(item, must_go, depth + 1) for item in value]
    if not isinstance(value, dict) or depth >= MAX_NESTING:
        return value
    return {
        name: without_encoded(item, must_go, depth + 1)
        for name, item in value.items()
        if not (
            name in _DECODERS and isinstance(item, str) and must_go(_DECODERS[name](to_bytes(item)))
        )
    }
