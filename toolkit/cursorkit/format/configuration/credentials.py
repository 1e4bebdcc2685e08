"""Finds the credentials in Cursor's own storage and in the settings of MCP servers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from cursorkit.errors import UnreadableError
from cursorkit.format import keys
from cursorkit.format.configuration.files import ItemLocation, mcp_servers
from cursorkit.format.configuration.finding import find_user_files
from cursorkit.format.configuration.model import ConfigurationKind, ConfigurationScope, McpServer
from cursorkit.format.configuration.own_tokens import (
    CLI_LOGIN,
    MCP_TOKENS,
    MIN_SECRET_LENGTH,
    SETTINGS_MEMBERS,
    read_json_object,
    token_files,
    token_values,
)
from cursorkit.format.configuration.secret_members import HIDDEN, printable_key
from cursorkit.format.keys import DISK_KV, ITEMS, USER_SETTINGS_KEY
from cursorkit.format.model import OpenDatabase, Source
from cursorkit.format.stores.base import DatabaseFile, Role
from cursorkit.format.stores.cli import meta_source, read_store_meta
from cursorkit.reporting import Warnings
from cursorkit.sources.layout import DataKind, Layout
from cursorkit.sources.manifest import read_manifest
from cursorkit.sqlite.database import Database
from cursorkit.system.files import read_small
from cursorkit.text.jsontext import (
    BadJsonError,
    Json,
    as_dict,
    as_text,
    decode_file,
    dig,
    parse_members,
    parse_with_comments,
    to_bytes,
    to_text,
    try_parse,
)

# These patterns tell the secrets in an MCP server's settings from the other values.
_SECRET_NAME = re.compile(
    r"(?i)(?:key|token|secret|pass(?:word|wd|phrase)?|pwd?|(?<![a-z])pat|credentials?|"
    r"auth(?:orization)?|cookie|signature)$"
)
_AUTH_SCHEME = re.compile(r"(?i)(?:bearer|basic|token) +")
_VARIABLE_REFERENCE = re.compile(r"\$\{[\w:]+\}")
_URL_PARAMETER = re.compile(r"[?&]([\w.-]+)=([^&#\s]+)")
_OPTION_WITH_VALUE = re.compile(r"-{0,2}([\w.-]+)(?:=|: ?(?!//))(.+)", re.DOTALL)
_PATH_START = re.compile(r"[~.]*[/\\]|[A-Za-z]:[/\\]")
# Some services put the credential in the URL, as one unnamed part of its path.
_OPAQUE_TOKEN = re.compile(r"[A-Za-z0-9]{20,}[\w=+-]*|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# These variables change what code a program runs, so an examiner needs to see their values.
_LOADER_VARIABLE = re.compile(
    r"(?:PYTHON|NODE_)?PATH|NODE_OPTIONS|PYTHONSTARTUP|(?:LD|DYLD)_\w+|BASH_ENV"
)

_BLOB_ENCRYPTION_MEMBER = "blobEncryptionKey"
_CHAT_ENCRYPTION_MEMBERS = (_BLOB_ENCRYPTION_MEMBER, "speculativeSummarizationEncryptionKey")
# Maps a credential's name to the key, or the prefix of the keys, of its rows in `ItemTable`.
_CREDENTIAL_ROWS = {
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
_CHAT_ENCRYPTION = "Chat encryption keys"
_PATH_ENCRYPTION = "Index path encryption keys"
_MCP_SETTINGS = "MCP server settings"
_CREDENTIAL_NAMES = (
    *_CREDENTIAL_ROWS,
    *SETTINGS_MEMBERS,
    _CHAT_ENCRYPTION,
    _PATH_ENCRYPTION,
    _MCP_SETTINGS,
    MCP_TOKENS,
    CLI_LOGIN,
)


def is_secret_name(name: str) -> bool:
    """Returns True if a variable, header or option is named like a secret, such as `API_KEY`."""
    return _SECRET_NAME.search(name[-16:]) is not None


def named_secrets(server: McpServer) -> Iterator[tuple[str, str]]:
    """Yields the dotted name and the value of each secret written into an MCP server's settings.

    A secret is a value that is named like one, and is neither a path nor a variable's reference.
    """
    for section, name, stored_value in _named_values(server):
        value = _AUTH_SCHEME.sub("", stored_value, count=1)
        if not (value and is_secret_name(name)):
            continue
        if _VARIABLE_REFERENCE.search(value) or _PATH_START.match(value):
            continue
        yield f"{server.name}.{section}.{name.lstrip('-')}", value


def distinctive_secrets(server: McpServer) -> set[bytes]:
    """Returns those of an MCP server's secrets that are distinctive enough to mask everywhere.

    A plain word, such as a project's key, is not.
    """
    distinctive = set()
    for _, value in named_secrets(server):
        min_length = 8 if re.search(r"\d", value) else 16
        if len(value) >= min_length:
            distinctive.add(to_bytes(value))
    return distinctive


def _named_values(server: McpServer) -> Iterator[tuple[str, str, str]]:
    """Yields the section, name and value of everything that has a name in an MCP server's settings.

    That is its variables, headers, `auth` members, command-line options and URL parameters.
    """
    sections = {"env": server.environment, "headers": server.headers, "auth": server.auth}
    for section, values_by_name in sections.items():
        for name, value in values_by_name.items():
            yield section, name, value
    words = [*(server.command or "").split(), *server.arguments]
    for previous_word, word in zip(["", *words], words, strict=False):
        if option := _OPTION_WITH_VALUE.fullmatch(word):
            yield "args", option[1], option[2]
        follows_bare_option = previous_word.startswith("-") and "=" not in previous_word
        if follows_bare_option and not word.startswith("-"):
            yield "args", previous_word, word
    for name, value in _URL_PARAMETER.findall(server.target):
        yield "url", name, value


def without_secrets(server: McpServer) -> McpServer:
    """Returns a copy of an MCP server's settings that is safe to show.

    The secrets in its command and URL are hidden. Its variables and headers keep their names, but
    not their values, except for those that `_may_show_value` allows.
    """
    secrets = sorted({value for _, value in named_secrets(server)}, key=len, reverse=True)

    def hide_secrets(text: str) -> str:
        """Hides the server's named secrets in a text, and anything that looks like a token."""
        for secret in secrets:
            text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])", HIDDEN, text)
        return _OPAQUE_TOKEN.sub(lambda match: match[0] if match[0].isalpha() else HIDDEN, text)

    def hide_values(values_by_name: dict[str, str]) -> dict[str, str]:
        """Hides the values of variables or headers, except for those that may be shown."""
        return {
            name: hide_secrets(value) if _may_show_value(name, value) else HIDDEN
            for name, value in values_by_name.items()
        }

    return replace(
        server,
        command=server.command and hide_secrets(server.command),
        arguments=list(map(hide_secrets, server.arguments)),
        url=server.url and hide_secrets(server.url),
        environment=hide_values(server.environment),
        headers=hide_values(server.headers),
        auth=hide_values(server.auth),
    )


def _may_show_value(name: str, value: str) -> bool:
    """Returns True for a variable like `PATH`, and for a value that only refers to variables."""
    if _LOADER_VARIABLE.fullmatch(name):
        return True
    literal_part = _VARIABLE_REFERENCE.sub("", _AUTH_SCHEME.sub("", value))
    return not literal_part.strip()


@dataclass
class Credential:
    """Says whether Cursor stores one kind of credential. The credential's value is never given."""

    name: str
    present: bool = False
    count: int = 0
    source: Source | None = None
    """The first row or file in which the credential was found."""
    collected: bool = True
    """False if the credential's files are not in the data. Then `present` is only what a snapshot
    recorded."""


@dataclass
class StoredCredentials:
    """Collects which credentials Cursor stores, their secret values and the files they are in."""

    by_name: dict[str, Credential] = field(
        default_factory=lambda: {name: Credential(name) for name in _CREDENTIAL_NAMES}
    )
    values: set[bytes] = field(default_factory=set)
    files: list[Path] = field(default_factory=list)

    def note(self, name: str, source: Source, value: Json = None) -> None:
        """Counts one occurrence of a credential, and keeps its value if that is long enough."""
        credential = self.by_name[name]
        credential.present = True
        credential.source = credential.source or source
        credential.count += 1
        if isinstance(value, str) and len(value) >= MIN_SECRET_LENGTH:
            self.values.add(to_bytes(value))


def read_credentials(
    layout: Layout, files: list[DatabaseFile], open_database: OpenDatabase, warnings: Warnings
) -> StoredCredentials:
    """Finds the credentials in Cursor's databases, settings files and token files."""
    credentials = StoredCredentials()
    databases = [(file.path, file.role) for file in files if not file.error]
    databases += [(path, Role.SETTINGS) for path in layout.settings_databases(warnings)]
    for path, role in databases:
        try:
            database = open_database(path)
            if role not in (Role.CLI, Role.SDK):
                _read_item_table(database, credentials)
                _read_chat_records(database, credentials)
            elif read_store_meta(database).get(_BLOB_ENCRYPTION_MEMBER):
                credentials.note(_CHAT_ENCRYPTION, meta_source(path))
        except UnreadableError as error:
            warnings.add_unreadable(path, str(error))
    _read_settings_files(layout, credentials)
    for name, path, members in token_files(layout, warnings):
        credentials.note(name, Source(path))
        credentials.files.append(path)
        credentials.values.update(token_values(members))
    _read_machine_id(layout, credentials, warnings)
    if layout.kind is DataKind.ARCHIVE:
        for credential in credentials.by_name.values():
            credential.collected = credential.present
    if layout.kind is DataKind.SNAPSHOT:
        for omitted in read_manifest(layout.root).not_collected:
            if omitted.credential in credentials.by_name:
                credentials.note(omitted.credential, Source(Path(omitted.source)))
                credentials.by_name[omitted.credential].collected = False
    return credentials


def _read_item_table(database: Database, credentials: StoredCredentials) -> None:
    """Notes the credentials in a database's `ItemTable`, including those in the settings row."""
    for name, prefix in _CREDENTIAL_ROWS.items():
        for row in database.rows(ITEMS, prefix):
            if row.size and row.value not in (b'""', b"null"):
                value = to_text(row.value or b"").strip('"')
                source = Source(database.path, ITEMS, printable_key(row.key))
                credentials.note(name, source, value if prefix.startswith("cursorAuth/") else None)
    settings_row = database.get(ITEMS, USER_SETTINGS_KEY)
    settings = try_parse(settings_row and settings_row.value)
    for name, member_path in SETTINGS_MEMBERS.items():
        if stored := as_text(dig(settings, *member_path.split("."))):
            source = Source(database.path, ITEMS, USER_SETTINGS_KEY)
            # A base URL is not kept as a secret value, because it begins like any other URL.
            credentials.note(name, source, None if member_path.endswith("Url") else stored)
    for row in database.rows(ITEMS, "anysphere.cursor-retrieval"):
        if b"pathEncryptionKey" in (row.value or b""):
            credentials.note(_PATH_ENCRYPTION, Source(database.path, ITEMS, row.key))


def _read_chat_records(database: Database, credentials: StoredCredentials) -> None:
    """Notes each chat record in a database that holds an encryption key."""
    for row in database.rows(DISK_KV, keys.RECORD.prefix):
        try:
            record = as_dict(parse_members(row.data(), _CHAT_ENCRYPTION_MEMBERS))
        except BadJsonError:
            continue  # the catalog has already warned about this record
        if any(record.get(member) for member in _CHAT_ENCRYPTION_MEMBERS):
            credentials.note(_CHAT_ENCRYPTION, Source(database.path, DISK_KV, row.key))


def _read_settings_files(layout: Layout, credentials: StoredCredentials) -> None:
    """Notes the credentials in the user's `mcp.json` and `cli-config.json`.

    A credential whose file is unreadable, or is not part of the data, is marked as not collected.
    """
    search = find_user_files(layout, ConfigurationKind.MCP, ConfigurationKind.CLI)
    gaps = [gap for gap in search.not_examined if gap.scope is ConfigurationScope.USER]
    if not (layout.home or layout.config_roots) and layout.kind is not DataKind.SNAPSHOT:
        search.is_collected = False
    if not search.is_collected or any(gap.file is None for gap in gaps):
        for name in (_MCP_SETTINGS, MCP_TOKENS, CLI_LOGIN):
            credentials.by_name[name].collected = False
    for file in search.files:
        is_mcp_file = file.kind is ConfigurationKind.MCP
        name = _MCP_SETTINGS if is_mcp_file else CLI_LOGIN
        try:
            text = decode_file(read_small(file.path))
            settings = as_dict(parse_with_comments(text)) if text.strip() else {}
        except (UnreadableError, BadJsonError):  # reading the configuration reports the error
            credentials.by_name[name].collected = False
            continue
        has_credential = any(settings.values()) if is_mcp_file else settings.get("authInfo")
        if not has_credential:
            continue
        source = Source(file.path)
        credentials.note(name, source)
        credentials.files.append(file.path)
        if not is_mcp_file:
            credentials.values.update(token_values(settings))
        location = ItemLocation(scope=file.scope, project=None, file=file.name, source=source)
        for server in mcp_servers(settings, location):
            credentials.values.update(distinctive_secrets(server))
    for gap in gaps:
        if (gap.file or "").endswith(("/mcp.json", "/.cursor")):
            credentials.by_name[_MCP_SETTINGS].collected = False


def _read_machine_id(layout: Layout, credentials: StoredCredentials, warnings: Warnings) -> None:
    """Notes the machine id in the editor's `storage.json`, if that file has one."""
    if layout.user_directory:
        file = layout.user_directory / "globalStorage" / "storage.json"
        if read_json_object(layout, file, warnings).get("telemetry.machineId"):
            credentials.note("Machine ids", Source(file))
            credentials.files.append(file)
