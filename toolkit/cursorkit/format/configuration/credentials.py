"""Finds the credentials in Cursor's own storage and in the settings of MCP servers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from cursorkit.errors import UnreadableError
from cursorkit.format import keys
from cursorkit.format.configuration.files import Whereabouts, mcp_servers
from cursorkit.format.configuration.finding import is_inside_data, user_files
from cursorkit.format.configuration.model import ConfigurationKind, ConfigurationScope, McpServer
from cursorkit.format.configuration.rows import USER_SETTINGS
from cursorkit.format.configuration.secret_members import HIDDEN, printable_key
from cursorkit.format.keys import DISK_KV, ITEMS
from cursorkit.format.model import OpenDatabase, Source
from cursorkit.format.stores.base import DatabaseFile, Role
from cursorkit.format.stores.cli import meta_source, read_store_meta
from cursorkit.reporting import Warnings
from cursorkit.sources.layout import DataKind, Layout
from cursorkit.sources.manifest import read_manifest
from cursorkit.sqlite.database import Database
from cursorkit.system.files import list_directory, may_exist, read_json, read_small
from cursorkit.text.jsontext import (
    BadJsonError,
    Json,
    as_dict,
    as_text,
    dig,
    parse_members,
    parse_with_comments,
    to_bytes,
    to_text,
    try_parse,
)

_SECRET_NAME = re.compile(
    r"(?i)(?:key|token|secret|pass(?:word|wd|phrase)?|pwd?|(?<![a-z])pat|credentials?|"
    r"auth(?:orization)?|cookie|signature)$"
)
_SCHEME = re.compile(r"(?i)(?:bearer|basic|token) +")
_REFERENCE = re.compile(r"\$\{[\w:]+\}")
_PARAMETER = re.compile(r"[?&]([\w.-]+)=([^&#\s]+)")
_OPTION = re.compile(r"-{0,2}([\w.-]+)(?:=|: ?(?!//))(.+)", re.DOTALL)
_PATH = re.compile(r"[~.]*[/\\]|[A-Za-z]:[/\\]")
# Some services put the credential in the address, as one unnamed part of its path.
_OPAQUE = re.compile(r"[A-Za-z0-9]{20,}[\w=+-]*|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# These change what a program runs, so an examiner needs their values.
_LOADERS = re.compile(r"(?:PYTHON|NODE_)?PATH|NODE_OPTIONS|PYTHONSTARTUP|(?:LD|DYLD)_\w+|BASH_ENV")


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name[-16:]) is not None


def named_literals(server: McpServer) -> Iterator[tuple[str, str]]:
    """Each value that stands under a secret's name and is no variable, with where it stands."""
    for member, name, value in _named(server):
        value = _SCHEME.sub("", value, count=1)
        if value and is_secret_name(name) and not (_REFERENCE.search(value) or _PATH.match(value)):
            yield f"{server.name}.{member}.{name.lstrip('-')}", value


def distinctive_literals(server: McpServer) -> set[bytes]:
    """Those to mask wherever they turn up. A plain word, such as a project's key, is not."""
    values = (value for _, value in named_literals(server))
    return {to_bytes(v) for v in values if len(v) >= (8 if re.search(r"\d", v) else 16)}


def _named(server: McpServer) -> Iterator[tuple[str, str, str]]:
    groups = {"env": server.environment, "headers": server.headers, "auth": server.auth}
    for member, pairs in groups.items():
        yield from ((member, name, value) for name, value in pairs.items())
    words = [*(server.command or "").split(), *server.arguments]
    for before, word in zip(["", *words], words, strict=False):
        if option := _OPTION.fullmatch(word):
            yield "args", option[1], option[2]
        if before.startswith("-") and "=" not in before and not word.startswith("-"):
            yield "args", before, word
    yield from (("url", name, value) for name, value in _PARAMETER.findall(server.target))


def without_literals(server: McpServer) -> McpServer:
    """A copy that shows the names of its variables and headers, and not their values."""
    named = sorted({value for _, value in named_literals(server)}, key=len, reverse=True)

    def hidden(text: str) -> str:
        for value in named:
            text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(value)}(?![A-Za-z0-9])", HIDDEN, text)
        return _OPAQUE.sub(lambda m: m[0] if m[0].isalpha() else HIDDEN, text)

    def values(pairs: dict[str, str]) -> dict[str, str]:
        return {name: hidden(v) if _is_shown(name, v) else HIDDEN for name, v in pairs.items()}

    return replace(
        server,
        command=server.command and hidden(server.command),
        arguments=list(map(hidden, server.arguments)),
        url=server.url and hidden(server.url),
        environment=values(server.environment),
        headers=values(server.headers),
        auth=values(server.auth),
    )


def _is_shown(name: str, value: str) -> bool:
    return bool(_LOADERS.fullmatch(name)) or not _REFERENCE.sub("", _SCHEME.sub("", value)).strip()


_SHORTEST_VALUE = 8
_CHAT_KEYS = ("blobEncryptionKey", "speculativeSummarizationEncryptionKey")
# A name, and the key of its row in `ItemTable`, or the beginning of its keys.
_ROWS = {
    "Cursor access token": "cursorAuth/accessToken",
    "Cursor refresh token": "cursorAuth/refreshToken",
    "OpenAI key": "cursorAuth/openAIKey",
    "Anthropic key": "cursorAuth/claudeKey",
    "Google key": "cursorAuth/googleKey",
    "Account email": "cursorAuth/cachedEmail",
    "Extension secrets": "secret://",
    "MCP OAuth tokens": "mcpOAuth.",
    "Terminal history": "terminal.history.entries.",
    "Machine ids": "telemetry.machineId",
}
_SETTINGS_MEMBERS = {
    "Azure key": "azureState.apiKey",
    "Bedrock access key": "bedrockState.accessKey",
    "Bedrock secret key": "bedrockState.secretKey",
    "OpenAI base URL": "openAIBaseUrl",
}
_ENCRYPTION = "Chat encryption keys"
_PATH_ENCRYPTION = "Index path encryption keys"
_MCP_SETTINGS = "MCP server settings"
_MCP_TOKENS = "MCP tokens of projects"
_CLI_LOGIN = "Command-line login"
_NAMES = (
    *_ROWS,
    *_SETTINGS_MEMBERS,
    *(_ENCRYPTION, _PATH_ENCRYPTION, _MCP_SETTINGS, _MCP_TOKENS, _CLI_LOGIN),
)


@dataclass
class Credential:
    """Whether Cursor stores one kind of credential. Its value is never given."""

    name: str
    present: bool = False
    count: int = 0
    source: Source | None = None
    """The first place where it is."""
    collected: bool = True
    """False if its files are not in the data. Then `present` is only what a snapshot recorded."""


@dataclass
class StoredCredentials:
    by_name: dict[str, Credential] = field(
        default_factory=lambda: {name: Credential(name) for name in _NAMES}
    )
    values: set[bytes] = field(default_factory=set)
    files: list[Path] = field(default_factory=list)

    def note(self, name: str, source: Source, value: Json = None) -> None:
        credential = self.by_name[name]
        credential.present, credential.source = True, credential.source or source
        credential.count += 1
        if isinstance(value, str) and len(value) >= _SHORTEST_VALUE:
            self.values.add(to_bytes(value))


def read_credentials(
    layout: Layout, files: list[DatabaseFile], open_database: OpenDatabase, warnings: Warnings
) -> StoredCredentials:
    found = StoredCredentials()
    paths = [(file.path, file.role) for file in files if not file.error]
    paths += [(p, Role.SETTINGS) for p in layout.settings_databases(warnings)]
    for path, role in paths:
        try:
            database = open_database(path)
            if role not in (Role.CLI, Role.SDK):
                _read_items(database, found)
                _read_records(database, found)
            elif read_store_meta(database).get(_CHAT_KEYS[0]):
                found.note(_ENCRYPTION, meta_source(path))
        except UnreadableError as error:
            warnings.add_unreadable(path, str(error))
    _read_settings_files(layout, found)
    for name, path, value in token_files(layout, warnings):
        found.note(name, Source(path))
        found.files.append(path)
        found.values.update(_tokens(value))
    _read_machine_id(layout, found, warnings)
    if layout.kind is DataKind.ARCHIVE:
        for credential in found.by_name.values():
            credential.collected = credential.present
    if layout.kind is DataKind.SNAPSHOT:
        for each in read_manifest(layout.root).not_collected:
            if each.credential in found.by_name:
                found.note(each.credential, Source(Path(each.source)))
                found.by_name[each.credential].collected = False
    return found


def _read_items(database: Database, found: StoredCredentials) -> None:
    for name, prefix in _ROWS.items():
        for row in database.rows(ITEMS, prefix):
            if row.size and row.value not in (b'""', b"null"):
                value = to_text(row.value or b"").strip('"')
                source = Source(database.path, ITEMS, printable_key(row.key))
                found.note(name, source, value if prefix.startswith("cursorAuth/") else None)
    row_of_settings = database.get(ITEMS, USER_SETTINGS)
    settings = try_parse(row_of_settings and row_of_settings.value)
    for name, member in _SETTINGS_MEMBERS.items():
        if stored := as_text(dig(settings, *member.split("."))):
            is_url = member.endswith("Url")  # its beginning is that of any other URL
            found.note(
                name, Source(database.path, ITEMS, USER_SETTINGS), None if is_url else stored
            )
    for row in database.rows(ITEMS, "anysphere.cursor-retrieval"):
        if b"pathEncryptionKey" in (row.value or b""):
            found.note(_PATH_ENCRYPTION, Source(database.path, ITEMS, row.key))


def _read_records(database: Database, found: StoredCredentials) -> None:
    for row in database.rows(DISK_KV, keys.RECORD.prefix):
        try:
            record = as_dict(parse_members(row.data(), _CHAT_KEYS))
        except BadJsonError:
            continue  # the catalog has named it
        if any(record.get(name) for name in _CHAT_KEYS):
            found.note(_ENCRYPTION, Source(database.path, DISK_KV, row.key))


def _read_settings_files(layout: Layout, found: StoredCredentials) -> None:
    files = user_files(layout, ConfigurationKind.MCP, ConfigurationKind.CLI)
    gaps = [each for each in files.not_examined if each.scope is ConfigurationScope.USER]
    if not (layout.home or layout.config_roots) and layout.kind is not DataKind.SNAPSHOT:
        files.is_collected = False
    if not files.is_collected or any(each.file is None for each in gaps):
        for name in (_MCP_SETTINGS, _MCP_TOKENS, _CLI_LOGIN):
            found.by_name[name].collected = False
    for file in files.files:
        name = _MCP_SETTINGS if file.kind is ConfigurationKind.MCP else _CLI_LOGIN
        try:
            text = read_small(file.path).decode("utf-8-sig", "replace")
            value = as_dict(parse_with_comments(text)) if text.strip() else {}
        except (UnreadableError, BadJsonError):  # reading the configuration says why
            found.by_name[name].collected = False
            continue
        if value.get("authInfo") if name == _CLI_LOGIN else any(value.values()):
            found.note(name, source := Source(file.path))
            found.files.append(file.path)
            found.values.update(_tokens(value) if name == _CLI_LOGIN else ())
            where = Whereabouts(scope=file.scope, project=None, file=file.name, source=source)
            found.values.update(*map(distinctive_literals, mcp_servers(value, where)))
    for gap in gaps:
        if (gap.file or "").endswith(("/mcp.json", "/.cursor")):
            found.by_name[_MCP_SETTINGS].collected = False


def _read_machine_id(layout: Layout, found: StoredCredentials, warnings: Warnings) -> None:
    if layout.user_directory:
        storage = layout.user_directory / "globalStorage" / "storage.json"
        if _members(layout, storage, warnings).get("telemetry.machineId"):
            found.note("Machine ids", Source(storage))
            found.files.append(storage)


def token_files(layout: Layout, warnings: Warnings) -> Iterator[tuple[str, Path, dict[str, Json]]]:
    """The files that hold nothing but tokens, each with its kind and its members."""
    for root in dict.fromkeys([*layout.config_roots, *layout.project_roots]):
        projects = list_directory(root / "projects", warnings)
        places = [(_MCP_TOKENS, project / "mcp-auth.json") for project in projects]
        for name, path in [(_CLI_LOGIN, root / "auth.json"), *places]:
            if any((value := _members(layout, path, warnings)).values()):
                yield name, path, value


def _members(layout: Layout, path: Path, warnings: Warnings) -> dict[str, Json]:
    try:
        return as_dict(read_json(path)) if may_exist(path) and is_inside_data(layout, path) else {}
    except UnreadableError as error:
        warnings.add(str(error))
        return {}


def _tokens(value: dict[str, Json]) -> Iterator[bytes]:
    pending = [value]
    while pending:
        for name, item in pending.pop().items():
            if isinstance(item, dict):
                pending.append(item)
            elif name.lower().endswith(("token", "secret", "key")) and isinstance(item, str):
                yield from [to_bytes(item)] if len(item) >= _SHORTEST_VALUE else []
