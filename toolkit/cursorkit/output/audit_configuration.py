"""The agent's configuration as tables. One that would be empty is left out."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from cursorkit.format.configuration.model import (
    Configuration,
    ConfigurationScope,
    Configured,
    McpServer,
)
from cursorkit.output.audit_table import Row, Section
from cursorkit.text.wording import count

_Item = TypeVar("_Item", bound=Configured)
_WORDS = {True: "on", False: "off", None: "not stored"}


def configuration_sections(found: Configuration, *, with_sources: bool) -> Iterator[Section]:
    """Without `with_sources`, skills, plugins and extensions are only counted unless flagged."""

    def section(title: str, headers: Sequence[str], rows: Sequence[tuple[_Item, Row]]) -> Section:
        ordered = sorted(rows, key=lambda pair: not pair[0].flags)
        flagged = sum(bool(item.flags) for item, _ in rows)
        names = [*headers, "Flags", "Where", *["Source"] * with_sources]
        return Section(
            title,
            f"{len(rows):,}, {flagged:,} flagged." if flagged else f"{len(rows):,}.",
            names,
            [
                (*row, ", ".join(item.flags), _where(item), *[str(item.source)] * with_sources)
                for item, row in ordered
            ],
            [name for name in names if name != "Flags"],
        )

    yield _overview(found, with_sources)
    if servers := found.mcp_servers:
        yield section(
            "MCP servers",
            ("Server", "Runs", "Given", "State"),
            [
                (s, (s.name, s.target, ", ".join([*s.environment, *s.headers]), _state(s)))
                for s in servers
            ],
        )
    if hooks := [*found.hooks, *found.setup_commands]:
        yield section(
            "Hooks",
            ("Event", "Runs"),
            [
                (h, (h.event + " (if imported)" * h.imported, h.command or h.url or h.prompt))
                for h in hooks
            ],
        )
    if texts := [*found.rules, *(each for each in found.skills if with_sources or each.flags)]:
        yield section(
            "Rules and skills",
            ("Kind", "Name", "Applies"),
            [
                (
                    t,
                    (
                        t.kind.value,
                        t.name,
                        "always" if t.always_apply else t.globs or t.description,
                    ),
                )
                for t in texts
            ],
        )
    if lists := found.allow_lists:
        yield section(
            "Allow lists",
            ("Kind", "Entries"),
            [
                (a, (f"{'allow' if a.allows else 'deny'} {a.subject}", ", ".join(a.entries)))
                for a in lists
            ],
        )
    if settings := [each for each in found.settings if with_sources or each.flags]:
        yield section(
            "Settings" if with_sources else "Flagged settings",
            ("Setting", "Value"),
            [
                (s, (s.name.value, _WORDS[s.value] if isinstance(s.value, bool) else s.value))
                for s in settings
            ],
        )
    if with_sources and found.plugins:
        headers = ("Plugin", "Version", "Origin")
        yield section(
            "Plugins", headers, [(p, (p.name, p.version, p.origin)) for p in found.plugins]
        )
    if with_sources and found.extensions:
        yield section(
            "Extensions",
            ("Extension", "Version", "Origin", "Installed"),
            [(e, (e.id, e.version, e.origin, e.installed_at)) for e in found.extensions],
        )


def _overview(found: Configuration, with_sources: bool) -> Section:
    amounts: dict[str, Sequence[Configured]] = {
        "MCP server": found.mcp_servers,
        "hook": found.hooks,
        "rule": found.rules,
        "skill": found.skills,
        "plugin": found.plugins,
        "extension": found.extensions,
    }
    summary = "Its files were not collected."
    if found.files_collected:
        listed = ", ".join(count(len(items), noun) for noun, items in amounts.items())
        summary = f"{listed}, of the user and {count(len(found.projects), 'project')}."
    legend = [
        f"Run mode: {found.run_mode or _WORDS[None]}. Sandbox: {_WORDS[found.sandboxed]}.",
        f"Privacy mode: {found.privacy_mode or _WORDS[None]}. "
        f"Remote control: {_WORDS[found.remote_control]}.",
    ]
    gaps = sorted(found.not_examined, key=lambda gap: gap.file is None)
    rows: list[Row] = [
        (gap.place, gap.reason)
        for gap in gaps
        if with_sources
        or gap.file
        or (gap.scope is ConfigurationScope.USER and found.files_collected)
    ]
    if whole := [gap.scope for gap in gaps if not gap.file and not with_sources]:
        parts = ["the machine's hooks"] * (ConfigurationScope.MACHINE in whole)
        parts += [count(whole.count(ConfigurationScope.PROJECT), "project")] * (
            ConfigurationScope.PROJECT in whole
        )
        legend += [f"Not examined: {' and '.join(parts)} (--all)."] if parts else []
    headers = ("Not examined", "Why")
    return Section("Configuration", summary, headers, rows, headers, legend)


def _where(item: Configured) -> str:
    return ": ".join(filter(None, (item.project, item.file))) or "the editor's settings"


def _state(server: McpServer) -> str:
    approval = {True: "approved", False: "not approved", None: ""}[server.approved]
    return ", ".join(filter(None, (approval, "disabled" * server.disabled)))
