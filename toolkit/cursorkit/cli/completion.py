"""Shell completion of chat ids and workspace paths. It makes no copy, and never fails."""

import os

import click
from click.shell_completion import CompletionItem

from cursorkit.chats.quick import chat_ids, workspace_paths
from cursorkit.errors import CursorkitError
from cursorkit.sources.locate import locate

_MOST = 200


def _offer(names: list[str], incomplete: str) -> list[CompletionItem]:
    matching = [name for name in names if name.startswith(incomplete) and name.isprintable()]
    return [CompletionItem(name) for name in matching[:_MOST]]


def complete_chat(
    ctx: click.Context, param: click.Parameter, incomplete: str
) -> list[CompletionItem]:
    try:
        return _offer(chat_ids(locate(_data(ctx)), incomplete), incomplete)
    except (CursorkitError, OSError):
        return []


def complete_workspace(
    ctx: click.Context, param: click.Parameter, incomplete: str
) -> list[CompletionItem]:
    """Paths that Cursor knows, which the shell can't offer once they are gone; else folders."""
    try:
        known = _offer(workspace_paths(locate(_data(ctx))), incomplete)
    except (CursorkitError, OSError):
        known = []
    return known or [CompletionItem(incomplete, type="dir")]


def _data(ctx: click.Context) -> str | None:
    given: tuple[str, ...] = ctx.params.get("data") or ()
    return given[-1] if given else os.environ.get("CURSORKIT_DATA") or None
