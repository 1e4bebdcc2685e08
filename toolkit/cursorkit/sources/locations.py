"""Every place where Cursor keeps something that cursorkit reads, as glob patterns.

They decide what is taken out of a zip file, and what the recipes for collection tools gather.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from cursorkit.paths.platform import Platform

APPLICATION_NAMES = ("Cursor", "Cursor Nightly")
APPLICATION_DATA = {
    Platform.MACOS: Path("Library", "Application Support"),
    Platform.WINDOWS: Path("AppData", "Roaming"),
    Platform.LINUX: Path(".config"),
}
MACHINE_DATA = {
    Platform.MACOS: "Library/Application Support/Cursor",
    Platform.WINDOWS: "ProgramData/Cursor",
    Platform.LINUX: "etc/cursor",
}
HOMES = {
    Platform.MACOS: ("Users/*",),
    Platform.WINDOWS: ("Users/*",),
    Platform.LINUX: ("home/*", "root"),
}

IN_USER_DIRECTORY = (
    "globalStorage/state.vscdb*",
    "globalStorage/storage.json",
    "globalStorage/conversation-search.db*",
    "globalStorage/anysphere.cursor-agent-host/**",
    "globalStorage/anysphere.cursor-commits/checkpoints/**",
    "globalStorage/anysphere.cursor-retrieval/checkpoints/**",
    "workspaceStorage/*/state.vscdb*",
    "workspaceStorage/*/workspace.json",
    "workspaceStorage/*/obsolete",
    "workspaceStorage/*/images/**",
    "profiles/*/globalStorage/state.vscdb*",
    "History/**",
)
IN_DATA_DIRECTORY = (
    *(f"User/{each}" for each in IN_USER_DIRECTORY),
    "Backups/**",
    "*Workspaces/**",
)

_AGENT_FOLDERS = (
    *("agent-transcripts", "agent-tools", "terminals", "sdk-agent-store"),
    *("canvases", "uploads", "assets"),
)
_CONFIGURATION = (
    ".cursor/*.json",
    *(f".cursor/{name}/**" for name in ("rules", "commands", "agents", "hooks")),
    *(f".{tool}/skills/**" for tool in ("cursor", "agents", "claude", "codex")),
    ".claude/settings*.json",
    ".claude/hooks/**",
)
IN_HOME = (
    *(
        f"{root}/{name}/**"
        for root in (".cursor", ".config/cursor")
        for name in ("chats", "acp-sessions")
    ),
    ".config/cursor/*.json",
    *(f".cursor/projects/*/{name}/**" for name in _AGENT_FOLDERS),
    ".cursor/projects/*/.workspace-trusted",
    ".cursor/projects/*/mcp-auth.json",
    ".cursor/projects/*/repo.json",
    ".cursor/projects/agent-transcripts/**",
    *(
        f".cursor/{name}/**"
        for name in ("sdk-agent-store", "plans", "ai-tracking", "managed", "plugins")
    ),
    ".cursor/extensions/extensions.json",
    ".cursor-agents/**",
    *_CONFIGURATION,
)
IN_PROJECT = (
    ".cursor/state.vscdb*",
    *_CONFIGURATION,
    *(".cursorrules", ".cursorignore", "AGENTS.md", "CLAUDE.md", "CLAUDE.local.md"),
    "*.code-workspace",
)


def in_home(platform: Platform) -> list[str]:
    data = (f"{APPLICATION_DATA[platform].as_posix()}/{name}" for name in APPLICATION_NAMES)
    return [*(f"{each}/{pattern}" for each in data for pattern in IN_DATA_DIRECTORY), *IN_HOME]


def on_disk(platform: Platform) -> list[str]:
    return [f"{MACHINE_DATA[platform]}/{name}" for name in ("hooks.json", "hooks/**")]


def as_regex(patterns: Iterable[str]) -> str:
    wildcards = (
        re.escape(each).replace(r"\*\*", ".+").replace(r"\*", "[^/]*") for each in patterns
    )
    return f"(?:{'|'.join(wildcards)})"
