"""Adds actions up into the commands, files, requests, tools and models of an audit."""

from collections import Counter

from cursorkit.chats.actions import Action
from cursorkit.chats.catalog import Catalog
from cursorkit.chats.file_paths import PathResolver
from cursorkit.commands.audit.findings import FindingCollector
from cursorkit.commands.audit.model import (
    CommandRun,
    FileUse,
    Outbound,
    Usage,
    risk_of,
    undated_last,
)
from cursorkit.commands.audit.outbound import sendings_of
from cursorkit.commands.audit.risk_rules import HOLDS_SECRET
from cursorkit.commands.audit.risks import risks_of
from cursorkit.commands.audit.sensitive_files import is_credential_file, risks_of_editing
from cursorkit.format.approvals import Approval
from cursorkit.format.credentials import HIDDEN
from cursorkit.format.model import Conversation
from cursorkit.format.tool_calls import Act
from cursorkit.secrets.known import KnownSecrets

LONGEST_COMMAND = 4_000
_COUNTS = {
    Act.READ: "reads",
    Act.SEARCH: "searches",
    Act.CHANGE: "changes",
    Act.DELETE: "deletions",
    Act.ATTACH: "attachments",
    Act.PROPOSE: "proposals",
}

Usages = dict[tuple[str | None, str], Usage]


class ActionTotals:
    def __init__(self, catalog: Catalog, secrets: KnownSecrets, findings: FindingCollector) -> None:
        self._chats = catalog.conversations
        self._places = PathResolver(catalog)
        self._secrets, self._mask, self._findings = secrets, secrets.mask, findings
        self._outbound: list[Outbound] = []
        self.approvals: Counter[Approval] = Counter()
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
            self.approvals[action.approval] += 1
        if action.mcp:
            self._use(self.mcp_tools, *action.mcp, action)
        command = self._command(chat, action) if action.act is Act.COMMAND else None
        self._commands += [command] if command else []
        paths = [(act, self._touch(chat, act, path, action)) for act, path in action.paths]
        sendings = [*sendings_of(action, self._secrets)] if command or action.request else []
        self._outbound += [each.outbound for each in sendings]
        self._findings.add_action(action, paths, command, sendings)

    def outbound(self) -> list[Outbound]:
        return sorted(self._outbound, key=lambda each: undated_last(each.time))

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
            tuple(map(risk_of, rules)),
            mask(chat.id),
            mask(action.message_id),
            mask.source(action.source),
            action.approval,
            action.reason_for_asking and mask.excerpt(action.reason_for_asking, LONGEST_COMMAND),
            action.widened_allow_list,
        )

    def _touch(self, chat: Conversation, act: Act, spelled: str, action: Action) -> str:
        path, outside = self._places.resolve(chat, self._mask(spelled))
        key = (chat.workspace_id, path, outside)
        use = self._files.get(key)
        if use is None:
            workspace_id, sensitive = self._mask(chat.workspace_id), is_credential_file(path)
            use = FileUse(self._mask(path), workspace_id, outside, sensitive, action.source)
            self._files[key] = use
        counter = "unsuccessful" if action.is_unsuccessful else _COUNTS[act]
        setattr(use, counter, getattr(use, counter) + 1)
        _extend_period(use, action)
        if act in (Act.CHANGE, Act.DELETE):
            use.risks = tuple(map(risk_of, risks_of_editing(path)))
        return use.path


def _extend_period(use: FileUse | Usage, action: Action) -> None:
    if time := action.time:
        use.first_time = min(use.first_time or time, time)
        if use.last_time is None or time > use.last_time:
            use.last_time, use.source = time, action.source
