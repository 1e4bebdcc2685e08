"""Adds actions up into the commands, files, tools and models of an audit."""

from datetime import UTC, datetime
from functools import cache

from cursorkit.chats.actions import Action
from cursorkit.chats.catalog import Catalog
from cursorkit.chats.file_paths import PathResolver
from cursorkit.commands.audit.model import CommandRun, FileUse, Risk, Usage
from cursorkit.commands.audit.risks import HOLDS_SECRET, RiskRule, is_credential_file, risks_of
from cursorkit.format.credentials import HIDDEN
from cursorkit.format.model import Conversation
from cursorkit.format.tool_calls import UNSUCCESSFUL, Act
from cursorkit.secrets.masking import Masker

LONGEST_COMMAND = 4_000
_LAST = datetime.max.replace(tzinfo=UTC)
_COUNTS = {
    Act.READ: "reads",
    Act.SEARCH: "searches",
    Act.CHANGE: "changes",
    Act.DELETE: "deletions",
    Act.ATTACH: "attachments",
    Act.PROPOSE: "proposals",
}

Usages = dict[tuple[str | None, str], Usage]


def undated_last(time: datetime | None) -> datetime:
    return time or _LAST


@cache
def _risk(rule: RiskRule) -> Risk:
    return Risk(rule.name, rule.reason)


class ActionTotals:
    def __init__(self, catalog: Catalog, mask: Masker) -> None:
        self._chats = catalog.conversations
        self._places = PathResolver(catalog)
        self._mask = mask
        self._commands: list[CommandRun] = []
        self._files: dict[tuple[str | None, str, bool | None], FileUse] = {}
        self.tools: Usages = {}
        self.mcp_tools: Usages = {}
        self.models: Usages = {}

    def add(self, action: Action) -> None:
        chat = self._chats[action.chat_id]
        if action.model:
            self._use(self.models, None, action.model, action)
        if action.tool:
            self._use(self.tools, None, action.tool, action)
        if action.mcp:
            self._use(self.mcp_tools, *action.mcp, action)
        if action.act is Act.COMMAND:
            self._commands.append(self._command(chat, action))
        for act, path in action.paths:
            self._touch(chat, act, path, action)

    def commands(self) -> list[CommandRun]:
        return sorted(self._commands, key=lambda each: undated_last(each.time))

    def files(self) -> list[FileUse]:
        for use in self._files.values():
            use.source = self._mask.source(use.source)
        return sorted(self._files.values(), key=lambda use: (use.path, use.workspace_id or ""))

    def most_used(self, usages: Usages) -> list[Usage]:
        for usage in usages.values():
            usage.source = self._mask.source(usage.source)
        return sorted(usages.values(), key=lambda usage: (-usage.count, usage.name))

    def _use(self, usages: Usages, server: str | None, name: str, action: Action) -> None:
        if (server, name) not in usages:
            usages[server, name] = Usage(self._mask(name), action.source, self._mask(server))
        usages[server, name].count += 1
        _extend_period(usages[server, name], action)

    def _command(self, chat: Conversation, action: Action) -> CommandRun:
        stored, mask = action.text or "", self._mask
        rules = risks_of(stored)
        if mask(stored).count(HIDDEN) > stored.count(HIDDEN):
            rules.append(HOLDS_SECRET)
        directory = self._places.directory(chat, mask(action.directory))
        return CommandRun(
            mask.excerpt(stored, LONGEST_COMMAND) or None,
            action.time,
            mask(directory),
            action.directory is not None,
            action.outcome,
            action.exit_code,
            tuple(map(_risk, rules)),
            mask(chat.id),
            mask(action.message_id),
            mask.source(action.source),
        )

    def _touch(self, chat: Conversation, act: Act, spelled: str, action: Action) -> None:
        path, outside = self._places.resolve(chat, self._mask(spelled))
        key = (chat.workspace_id, path, outside)
        use = self._files.get(key)
        if use is None:
            workspace_id, sensitive = self._mask(chat.workspace_id), is_credential_file(path)
            use = FileUse(self._mask(path), workspace_id, outside, sensitive, action.source)
            self._files[key] = use
        counter = "unsuccessful" if action.outcome in UNSUCCESSFUL else _COUNTS[act]
        setattr(use, counter, getattr(use, counter) + 1)
        _extend_period(use, action)


def _extend_period(use: FileUse | Usage, action: Action) -> None:
    if time := action.time:
        use.first_time = min(use.first_time or time, time)
        if use.last_time is None or time > use.last_time:
            use.last_time, use.source = time, action.source
