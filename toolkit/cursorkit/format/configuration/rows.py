"""Reads the configuration that Cursor keeps in its databases."""

import re
from collections.abc import Iterator

from cursorkit.format.configuration import files
from cursorkit.format.configuration.files import ItemLocation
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
from cursorkit.format.keys import ENROLLED, ITEMS, USER_SETTINGS_KEY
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

_SANDBOX_KEY = "cursor/sandboxAutoRunSettingEnabled"
_PRIVACY_KEY = "cursorai/donotchange/newPrivacyMode2"
_OLD_PRIVACY_KEY = "cursorai/donotchange/privacyMode"
_USER_RULES_KEY = "aicontext.personalContext"
_APPROVED_SERVERS_KEY = "cursor/approvedProjectMcpServers"
_DISABLED_SERVERS_KEY = "cursor/disabledMcpServers"
_PLUGINS_KEY_PREFIX = "cursor.plugins.installedIds."
_ALLOW_LIST_MEMBERS: files.AllowListMembers = {
    "yoloCommandAllowlist": ("command", True),
    "yoloCommandDenylist": ("command", False),
    "smartAllowlistDenylist": ("review", False),
    "webFetchDomainAllowlist": ("web", True),
    "mcpAllowedTools": ("mcp", True),
}
_SWITCH_MEMBERS = {
    "yoloEnableRunEverything": SettingName.RUN_EVERYTHING_SWITCH,
    "yoloDeleteFileDisabled": SettingName.DELETION_PROTECTION,
    "yoloMcpToolsDisabled": SettingName.MCP_PROTECTION,
    "yoloOutsideWorkspaceDisabled": SettingName.OUTSIDE_PROTECTION,
}
_SHORTER_PRIVACY_MODE_NAMES = {"usage-data-training-allowed": "training-allowed"}


def _row_location(database: Database, key: str) -> ItemLocation:
    """Returns the location of a piece of the user's configuration that is in an `ItemTable` row."""
    source = Source(database.path, ITEMS, key)
    return ItemLocation(scope=ConfigurationScope.USER, project=None, file=None, source=source)


def _parsed_row(database: Database, key: str) -> Json:
    """Returns the parsed value of an `ItemTable` row, or None if it is absent or is not JSON."""
    row = database.get(ITEMS, key)
    return try_parse(row and row.value)


def read_global(database: Database, into: StoredConfiguration) -> None:
    """Adds the global database's modes, switches, allow lists, user rules and plugins to `into`."""
    configuration = into.configuration
    _read_agent_settings(database, configuration)
    _read_privacy_mode(database, configuration)

    sandbox_switch = _parsed_row(database, _SANDBOX_KEY)
    if isinstance(sandbox_switch, bool):
        location = _row_location(database, _SANDBOX_KEY)
        setting = Setting(**location, name=SettingName.SANDBOX, value=sandbox_switch)
        configuration.settings.append(setting)
        runs_everything = configuration.run_mode is RunMode.RUN_EVERYTHING
        configuration.sandboxed = sandbox_switch and not runs_everything

    if enrolments := list(database.rows(ITEMS, ENROLLED)):
        is_enrolled = any(row.value not in (None, b"", b"false", b"null") for row in enrolments)
        location = _row_location(database, ENROLLED + HIDDEN)  # the key ends with an account's id
        configuration.remote_control = is_enrolled
        setting = Setting(**location, name=SettingName.REMOTE_CONTROL, value=is_enrolled)
        configuration.settings.append(setting)

    rules_row = database.get(ITEMS, _USER_RULES_KEY)
    rules = to_text(rules_row.value) if rules_row and rules_row.value else ""
    if rules.strip():
        location = _row_location(database, _USER_RULES_KEY)
        into.texts[location["source"]] = rules
        configuration.rules.append(files.parse_instruction(ConfigurationKind.RULE, rules, location))

    configuration.plugins += _installed_plugins(database)


def _read_agent_settings(database: Database, into: Configuration) -> None:
    """Adds the run mode, switches and allow lists in the editor's settings row to `into`."""
    row = database.get(ITEMS, USER_SETTINGS_KEY)
    location = _row_location(database, USER_SETTINGS_KEY)
    try:
        agent_settings = as_dict(dig(row.json(), "composerState")) if row else {}
    except BadJsonError as error:
        into.not_examined.append(
            Unexamined(ConfigurationScope.USER, None, "the editor's settings", str(error))
        )
        return
    if mode := _run_mode(agent_settings):
        into.run_mode = mode
        into.settings.append(Setting(**location, name=SettingName.RUN_MODE, value=mode.value))
    into.settings += files.settings(agent_settings, _SWITCH_MEMBERS, location)
    into.allow_lists += files.allow_lists(agent_settings, _ALLOW_LIST_MEMBERS, location)


def _run_mode(agent_settings: dict[str, Json]) -> RunMode | None:
    """Returns the run mode that the editor's settings select, or None if they store none."""
    modes = as_list(agent_settings.get("modes4"))
    agent_mode = next((mode for mode in modes if dig(mode, "id") == "agent"), None)
    if agent_mode is None:
        old_switch = agent_settings.get("useYoloMode")
        if old_switch is None:
            return None
        return RunMode.AUTO_RUN if old_switch else RunMode.ASK_EVERY_TIME
    if agent_mode.get("fullAutoRun"):
        return RunMode.RUN_EVERYTHING
    if not agent_mode.get("autoRun"):
        return RunMode.ASK_EVERY_TIME
    return RunMode.AUTO_REVIEW if agent_mode.get("smartModeAutoRun") else RunMode.ALLOWLIST


def _read_privacy_mode(database: Database, into: Configuration) -> None:
    """Adds the privacy mode to `into`, from its current row or else from the older switch."""
    if stored_mode := as_text(dig(_parsed_row(database, _PRIVACY_KEY), "privacyMode")):
        key = _PRIVACY_KEY
        mode = stored_mode.removeprefix("PRIVACY_MODE_").lower().replace("_", "-")
        mode = _SHORTER_PRIVACY_MODE_NAMES.get(mode, mode)
    else:
        key = _OLD_PRIVACY_KEY
        old_switch = _parsed_row(database, key)
        if not isinstance(old_switch, bool):
            return
        mode = "on" if old_switch else "off"
    into.privacy_mode = mode
    location = _row_location(database, key)
    into.settings.append(Setting(**location, name=SettingName.PRIVACY_MODE, value=mode))


def _installed_plugins(database: Database) -> Iterator[Plugin]:
    """Yields each installed plugin once, although Cursor repeats the list for each workspace."""
    yielded_ids: set[str] = set()
    for row in database.rows(ITEMS, _PLUGINS_KEY_PREFIX):
        for entry in as_list(try_parse(row.value)):
            stored_id = dig(entry, "id") if isinstance(entry, dict) else entry
            if not isinstance(stored_id, str | int):
                continue
            plugin_id = str(stored_id)
            if plugin_id not in yielded_ids:
                yielded_ids.add(plugin_id)
                yield Plugin(**_row_location(database, row.key), name=plugin_id, origin="installed")


def note_server_states(database: Database, servers: list[McpServer]) -> None:
    """Marks the MCP servers that a database lists as approved or as disabled.

    Cursor's id for a server includes its scope, and for a project's server also the folder's name.
    """
    approved_ids = _parsed_row(database, _APPROVED_SERVERS_KEY)
    disabled_ids = _parsed_row(database, _DISABLED_SERVERS_KEY)
    for server in servers:
        folder_name = re.split(r"[/\\]", server.project or "")[-1]
        scope_pattern = rf"project-\d+-{re.escape(folder_name)}" if server.project else "user"
        id_pattern = re.compile(rf"{scope_pattern}-{re.escape(server.name)}(?::.*)?")
        if server.project and isinstance(approved_ids, list) and not server.approved:
            server.approved = any(id_pattern.fullmatch(str(entry)) for entry in approved_ids)
        if any(id_pattern.fullmatch(str(entry)) for entry in as_list(disabled_ids)):
            server.disabled = True


def read_chat_store(store: Database, chat_id: str | None, into: Configuration) -> None:
    """Adds a setting to `into` if a command-line chat is set to run everything without asking."""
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
