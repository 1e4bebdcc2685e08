"""Reads the configuration that Cursor keeps in its databases."""

import re
from collections.abc import Iterator

from cursorkit.format.configuration import files
from cursorkit.format.configuration.files import Whereabouts
from cursorkit.format.configuration.model import (
    Configuration,
    ConfigurationKind,
    ConfigurationScope,
    McpServer,
    Plugin,
    RunMode,
    Setting,
    SettingName,
    StoredConfiguration,
    Unexamined,
)
from cursorkit.format.configuration.secret_members import HIDDEN
from cursorkit.format.keys import ENROLLED, ITEMS
from cursorkit.format.model import Source
from cursorkit.format.stores.cli import meta_source, read_store_meta
from cursorkit.sqlite.database import Database
from cursorkit.text.jsontext import (
    BadJsonError,
    Json,
    as_dict,
    as_list,
    as_text,
    dig,
    to_text,
    try_parse,
)

USER_SETTINGS = (
    "src.vs.platform.reactivestorage.browser.reactiveStorageServiceImpl.persistentStorage."
    "applicationUser"
)
_SANDBOX = "cursor/sandboxAutoRunSettingEnabled"
_PRIVACY = "cursorai/donotchange/newPrivacyMode2"
_OLD_PRIVACY = "cursorai/donotchange/privacyMode"
_USER_RULES = "aicontext.personalContext"
_APPROVED_SERVERS = "cursor/approvedProjectMcpServers"
_DISABLED_SERVERS = "cursor/disabledMcpServers"
_PLUGINS = "cursor.plugins.installedIds."
_LISTS: files.Lists = {
    "yoloCommandAllowlist": ("command", True),
    "yoloCommandDenylist": ("command", False),
    "smartAllowlistDenylist": ("review", False),
    "webFetchDomainAllowlist": ("web", True),
    "mcpAllowedTools": ("mcp", True),
}
_SWITCHES = {
    "yoloEnableRunEverything": SettingName.RUN_EVERYTHING_SWITCH,
    "yoloDeleteFileDisabled": SettingName.DELETION_PROTECTION,
    "yoloMcpToolsDisabled": SettingName.MCP_PROTECTION,
    "yoloOutsideWorkspaceDisabled": SettingName.OUTSIDE_PROTECTION,
}
_PRIVACY_MODES = {"usage-data-training-allowed": "training-allowed"}


def _where(database: Database, key: str) -> Whereabouts:
    source = Source(database.path, ITEMS, key)
    return Whereabouts(scope=ConfigurationScope.USER, project=None, file=None, source=source)


def _value(database: Database, key: str) -> Json:
    row = database.get(ITEMS, key)
    return try_parse(row and row.value)


def read_global(database: Database, into: StoredConfiguration) -> None:
    configuration = into.configuration
    _read_modes(database, configuration)
    _read_privacy(database, configuration)
    if isinstance(is_on := _value(database, _SANDBOX), bool):
        where = _where(database, _SANDBOX)
        configuration.settings.append(Setting(**where, name=SettingName.SANDBOX, value=is_on))
        configuration.sandboxed = is_on and configuration.run_mode is not RunMode.RUN_EVERYTHING
    if enrolments := list(database.rows(ITEMS, ENROLLED)):
        is_on = any(row.value not in (None, b"", b"false", b"null") for row in enrolments)
        where = _where(database, ENROLLED + HIDDEN)  # the rest is an account's id
        configuration.remote_control = is_on
        configuration.settings.append(
            Setting(**where, name=SettingName.REMOTE_CONTROL, value=is_on)
        )
    row = database.get(ITEMS, _USER_RULES)
    if row and row.value and (text := to_text(row.value)).strip():
        where = _where(database, _USER_RULES)
        into.texts[where["source"]] = text
        configuration.rules.append(files.instruction(ConfigurationKind.RULE, text, where))
    configuration.plugins += _installed_plugins(database)


def _read_modes(database: Database, into: Configuration) -> None:
    row, where = database.get(ITEMS, USER_SETTINGS), _where(database, USER_SETTINGS)
    try:
        state = as_dict(dig(row.json(), "composerState")) if row else {}
    except BadJsonError as error:
        into.not_examined.append(
            Unexamined(ConfigurationScope.USER, None, "the editor's settings", str(error))
        )
        return
    if mode := _run_mode(state):
        into.run_mode = mode
        into.settings.append(Setting(**where, name=SettingName.RUN_MODE, value=mode.value))
    into.settings += files.settings(state, _SWITCHES, where)
    into.allow_lists += files.allow_lists(state, _LISTS, where)


def _run_mode(state: dict[str, Json]) -> RunMode | None:
    agent = next((m for m in as_list(state.get("modes4")) if dig(m, "id") == "agent"), None)
    if agent is None:
        if (is_on := state.get("useYoloMode")) is None:
            return None
        return RunMode.AUTO_RUN if is_on else RunMode.ASK_EVERY_TIME
    if agent.get("fullAutoRun"):
        return RunMode.RUN_EVERYTHING
    if not agent.get("autoRun"):
        return RunMode.ASK_EVERY_TIME
    return RunMode.AUTO_REVIEW if agent.get("smartModeAutoRun") else RunMode.ALLOWLIST


def _read_privacy(database: Database, into: Configuration) -> None:
    if stored := as_text(dig(_value(database, _PRIVACY), "privacyMode")):
        mode = stored.removeprefix("PRIVACY_MODE_").lower().replace("_", "-")
        key, mode = _PRIVACY, _PRIVACY_MODES.get(mode, mode)
    elif isinstance(is_on := _value(database, _OLD_PRIVACY), bool):
        key, mode = _OLD_PRIVACY, "on" if is_on else "off"
    else:
        return
    into.privacy_mode = mode
    into.settings.append(
        Setting(**_where(database, key), name=SettingName.PRIVACY_MODE, value=mode)
    )


def _installed_plugins(database: Database) -> Iterator[Plugin]:
    """The list is repeated for each workspace."""
    seen: set[str] = set()
    for row in database.rows(ITEMS, _PLUGINS):
        for entry in as_list(try_parse(row.value)):
            name = dig(entry, "id") if isinstance(entry, dict) else entry
            if isinstance(name, str | int) and str(name) not in seen:
                seen.add(str(name))
                yield Plugin(**_where(database, row.key), name=str(name), origin="installed")


def note_server_states(database: Database, servers: list[McpServer]) -> None:
    """Cursor names a server by its scope, and a project's also by the folder's name."""
    approved, disabled = (_value(database, key) for key in (_APPROVED_SERVERS, _DISABLED_SERVERS))
    for server in servers:
        folder = re.split(r"[/\\]", server.project or "")[-1]
        owner = rf"project-\d+-{re.escape(folder)}" if server.project else "user"
        is_named = re.compile(rf"{owner}-{re.escape(server.name)}(?::.*)?").fullmatch
        if server.project and isinstance(approved, list):
            server.approved = server.approved or any(is_named(str(each)) for each in approved)
        server.disabled |= any(is_named(str(each)) for each in as_list(disabled))


def read_chat_store(store: Database, chat_id: str | None, into: Configuration) -> None:
    if read_store_meta(store).get("isRunEverything") is True:
        into.settings.append(
            Setting(
                scope=ConfigurationScope.USER,
                project=None,
                file=None,
                source=meta_source(store.path),
                name=SettingName.CHAT_RUNS_EVERYTHING,
                value=True,
                conversation_id=chat_id,
            )
        )
