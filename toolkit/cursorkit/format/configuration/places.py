"""The files that configure the agent, as patterns. `**` is any number of folders."""

import os
from pathlib import Path

from cursorkit.format.configuration.model import ConfigurationKind as Kind
from cursorkit.paths.platform import Platform
from cursorkit.sources.locations import MACHINE_DATA

Patterns = dict[str, Kind]

_INSTRUCTIONS: Patterns = {
    "rules/**/*.mdc": Kind.RULE,
    "rules/**/*.md": Kind.RULE,
    "skills/**/SKILL.md": Kind.SKILL,
    "commands/**/*.md": Kind.COMMAND,
    "agents/**/*.md": Kind.SUBAGENT,
}
_DOT_DIRECTORY: Patterns = {
    "mcp.json": Kind.MCP,
    "hooks.json": Kind.HOOKS,
    "hooks/**/*": Kind.SCRIPT,
    "permissions.json": Kind.PERMISSIONS,
    "sandbox.json": Kind.SANDBOX,
    **_INSTRUCTIONS,
}

IN_USER_ROOT: Patterns = {
    **_DOT_DIRECTORY,
    "cli-config.json": Kind.CLI,
    "extensions/extensions.json": Kind.EXTENSIONS,
}
OF_TEAM: Patterns = {"managed/active-team-hooks/hooks.json": Kind.HOOKS}
IN_HOME: Patterns = {
    ".claude/settings.json": Kind.IMPORTED_HOOKS,
    ".claude/hooks/**/*": Kind.SCRIPT,
    **{f"{name}/skills/**/SKILL.md": Kind.SKILL for name in (".agents", ".claude", ".codex")},
}
IN_PROJECT: Patterns = {
    **{f".cursor/{pattern}": kind for pattern, kind in _DOT_DIRECTORY.items()},
    ".cursor/cli.json": Kind.CLI,
    ".cursor/worktrees.json": Kind.SETUP,
    ".cursor/environment.json": Kind.SETUP,
    ".cursorignore": Kind.IGNORE,
    **dict.fromkeys((".cursorrules", "AGENTS.md", "CLAUDE.md", "CLAUDE.local.md"), Kind.RULE),
    **IN_HOME,
    ".claude/settings.local.json": Kind.IMPORTED_HOOKS,
}

PLUGINS = "plugins"
ACTIVE_PLUGINS = ("local", "cache")
OFFERED_PLUGINS = "marketplaces"
"""A marketplace holds plugins that may never have been installed, so they are only named."""
PLUGIN_MANIFEST = ".cursor-plugin/plugin.json"
IN_PLUGIN: Patterns = {
    "mcp.json": Kind.MCP,
    ".mcp.json": Kind.MCP,
    "hooks/hooks.json": Kind.HOOKS,
    "hooks/**/*": Kind.SCRIPT,
    **_INSTRUCTIONS,
}


def machine_directory(platform: Platform) -> Path:
    """Where an administrator puts hooks for every user of this machine."""
    if platform is Platform.WINDOWS:
        return Path(os.environ.get("PROGRAMDATA") or "C:\\ProgramData", "Cursor")
    return Path("/", MACHINE_DATA[platform])


OF_MACHINE: Patterns = {"hooks.json": Kind.HOOKS, "hooks/**/*": Kind.SCRIPT}
