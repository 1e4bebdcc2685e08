"""Reads the tokens and keys that Cursor stores for itself, quickly enough for any command."""

from collections.abc import Iterator
from pathlib import Path

from cursorkit.errors import UnreadableError
from cursorkit.format.keys import ITEMS, USER_SETTINGS_KEY
from cursorkit.reporting import Warnings
from cursorkit.sources.layout import Layout
from cursorkit.sqlite.database import Database
from cursorkit.system.files import list_directory, may_exist, read_json
from cursorkit.text.jsontext import Json, as_dict, as_text, dig, to_bytes, try_parse

MIN_SECRET_LENGTH = 8
MCP_TOKENS = "MCP tokens of projects"
CLI_LOGIN = "Command-line login"
_LOGIN_ROWS = "cursorAuth/"
# Maps a credential's name to the dotted path of its member in the editor's settings row.
SETTINGS_MEMBERS = {
    "Azure key": "azureState.apiKey",
    "Bedrock access key": "bedrockState.accessKey",
    "Bedrock secret key": "bedrockState.secretKey",
    "OpenAI base URL": "openAIBaseUrl",
}


def own_tokens(layout: Layout, database: Database | None) -> set[bytes]:
    """Returns the values of Cursor's login, of the user's provider keys and of token files."""
    tokens: set[bytes] = set()
    for _, _, members in token_files(layout, Warnings()):
        tokens.update(token_values(members))
    if database is None:
        return tokens
    for row in database.rows(ITEMS, _LOGIN_ROWS):
        if row.key.endswith(("Token", "Key")):
            tokens.add((row.value or b"").strip(b'"'))
    settings_row = database.get(ITEMS, USER_SETTINGS_KEY)
    settings = try_parse(settings_row and settings_row.value)
    for member_path in SETTINGS_MEMBERS.values():
        if member_path.endswith("Key"):
            tokens.add(to_bytes(as_text(dig(settings, *member_path.split("."))) or ""))
    return {token for token in tokens if len(token) >= MIN_SECRET_LENGTH}


def token_files(layout: Layout, warnings: Warnings) -> Iterator[tuple[str, Path, dict[str, Json]]]:
    """Yields the credential name, path and parsed content of each file that holds only tokens."""
    for root in dict.fromkeys([*layout.config_roots, *layout.project_roots]):
        candidates = [(CLI_LOGIN, root / "auth.json")]
        for project in list_directory(root / "projects", warnings):
            candidates.append((MCP_TOKENS, project / "mcp-auth.json"))
        for name, path in candidates:
            members = read_json_object(layout, path, warnings)
            if any(members.values()):
                yield name, path, members


def read_json_object(layout: Layout, path: Path, warnings: Warnings) -> dict[str, Json]:
    """Returns the JSON object in a file.

    The result is empty if the file is absent, is outside the data or, with a warning, unreadable.
    """
    try:
        return as_dict(read_json(path)) if may_exist(path) and layout.contains(path) else {}
    except UnreadableError as error:
        warnings.add(str(error))
        return {}


def token_values(members: dict[str, Json]) -> Iterator[bytes]:
    """Yields the strings that are named as a token, secret or key, in nested objects too."""
    pending = [members]
    while pending:
        for name, value in pending.pop().items():
            if isinstance(value, dict):
                pending.append(value)
            elif (
                name.lower().endswith(("token", "secret", "key"))
                and isinstance(value, str)
                and len(value) >= MIN_SECRET_LENGTH
            ):
                yield to_bytes(value)
