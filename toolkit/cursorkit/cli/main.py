"""Defines the `cursorkit` command, which imports only the subcommand it runs, to start quickly."""

import gc
import importlib
import io
import os
import sys
from contextlib import suppress
from typing import Any

import click

from cursorkit.version import __version__

# Each command's one-line summary, under the heading that `cursorkit --help` lists it by.
TASKS = {
    "Get chats back": {
        "migrate": "Make chats follow a folder that was renamed or moved.",
        "doctor": "Find out where chats went, and how to get them back.",
        "repair": "Bring back lost chats, and fix what doctor finds.",
        "attach": "Move single chats to another project.",
        "import": "Merge in chats from an archive, a snapshot, a profile or a backup.",
        "undo": "Take back a change that cursorkit made.",
        "log": "List the changes that cursorkit made.",
    },
    "Keep and share": {
        "protect": "Back chats up every 15 minutes, and notice if any vanish.",
        "archive": "Back chats up, or pack some to hand over.",
        "copy": "Give another folder its own copies of chats.",
        "prune": "Shrink a large database, keeping its chats in an archive.",
    },
    "Get files back": {
        "files": "List the earlier versions that Cursor kept of your files.",
        "restore": "Get back an earlier version of a file or a folder.",
    },
    "Read": {
        "inventory": "Show what the data holds.",
        "chats": "List chats.",
        "show": "Print one chat.",
        "search": "Find text in chats.",
        "export": "Save chats as Markdown, HTML or JSON.",
        "query": "Run read-only SQL over the chats.",
        "report": "Write an HTML report.",
    },
    "Examine": {
        "snapshot": "Capture the data, with checksums.",
        "verify": "Check that a snapshot or an archive is unchanged.",
        "diff": "Compare two sets of data.",
        "audit": "Report secrets, commands and files that the agent touched.",
        "timeline": "List events in time order.",
        "recover": "Salvage deleted rows and damaged databases.",
    },
    "Try it": {"demo": "Run the main commands on a sample profile."},
}
COMMANDS = {name: summary for commands in TASKS.values() for name, summary in commands.items()}
# The commands that do what people ask for under other names.
_SYNONYMS = {
    **dict.fromkeys(("backup", "back-up", "save", "keep"), ("archive", "protect")),
    **dict.fromkeys(("schedule", "watch", "auto"), ("protect",)),
    **dict.fromkeys(("sync", "transfer", "merge"), ("archive", "import")),
    **dict.fromkeys(("list", "ls", "conversations"), ("chats",)),
    **dict.fromkeys(("move", "mv", "rename", "relink"), ("migrate", "attach")),
    **dict.fromkeys(("delete", "remove", "rm", "clean", "shrink", "compact", "gc"), ("prune",)),
    **dict.fromkeys(("fix", "undelete", "rescue"), ("repair",)),
    **dict.fromkeys(("status", "check", "diagnose"), ("doctor",)),
    **dict.fromkeys(("find", "grep"), ("search",)),
    **dict.fromkeys(("read", "view", "cat", "open", "print"), ("show",)),
    **dict.fromkeys(("info", "stats", "size", "projects", "workspaces"), ("inventory",)),
    **dict.fromkeys(("revert", "rollback", "cancel"), ("undo", "restore")),
    **dict.fromkeys(("cp", "fork", "duplicate"), ("copy",)),
    "history": ("chats", "log"),
    "compare": ("diff",),
    "sql": ("query",),
}
_MODULE_NAMES = {"import": "import_chats"}


class TaskGroup(click.Group):
    """Loads each subcommand on demand, and groups the subcommands by task in the help."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """Returns the names of all subcommands, without importing any of them."""
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Imports a subcommand's module and returns its command, or None for an unknown name."""
        if cmd_name not in COMMANDS:
            return None
        module_name = _MODULE_NAMES.get(cmd_name, cmd_name)
        module = importlib.import_module(f"cursorkit.cli.{module_name}")
        command: click.Command = module.command
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        """Finds the subcommand that the arguments name, and suggests similar names for a typo."""
        name = args[0].lower()
        if name in COMMANDS:
            args = [name, *args[1:]]
        elif name in ("help", "version") and not ctx.resilient_parsing:
            ctx.fail(f"No such command '{args[0]}'. Did you mean 'cursorkit --{name}'?")
        elif not name.startswith("-") and not ctx.resilient_parsing:
            from difflib import get_close_matches

            meant = _SYNONYMS.get(name) or get_close_matches(name, COMMANDS, n=2)
            choices = " or ".join(f"'{command}'" for command in meant)
            hint = f" Did you mean {choices}?" if meant else ""
            summaries = "".join(
                f"\n  cursorkit {command}: {COMMANDS[command]}" for command in meant
            )
            ctx.fail(f"No such command '{args[0]}'.{hint}{summaries}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Writes the help's list of subcommands, with a section for each task."""
        width = max(map(len, COMMANDS))
        for task, commands in TASKS.items():
            with formatter.section(task):
                formatter.write_dl([(name.ljust(width), text) for name, text in commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        """Runs the subcommand, and turns any error into a message and an exit code."""
        early_interrupt = None
        try:
            importlib.import_module("cursorkit.cli.exits")
        except KeyboardInterrupt as interrupt:  # raised again below, where it can be reported
            early_interrupt = interrupt
        from cursorkit.cli.exits import ARGUMENTS, exit_codes

        with exit_codes(ctx.meta[ARGUMENTS]):
            if early_interrupt:
                raise early_interrupt
            return super().invoke(ctx)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parses the command line, and keeps the raw arguments in the context for later use."""
        ctx.meta["cursorkit.arguments"] = list(args)
        return super().parse_args(ctx, args)


@click.group(cls=TaskGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="cursorkit")
def cli() -> None:
    """Make Cursor's chat history follow your projects, and see what it holds.

    Lost your chats after renaming a folder? Run `cursorkit migrate` in that folder.
    `cursorkit COMMAND --help` gives each command's options and an example.
    """


def main() -> None:
    """Sets up the standard streams and the garbage collector, and runs the command line."""
    # Modules and a catalog are many small objects that stay; collecting them only costs time.
    gc.set_threshold(100_000)
    if sys.stdout is None:
        sys.exit("Error: standard output is closed. To discard it, redirect it to /dev/null.")
    if sys.stderr is None:
        sys.stderr = io.StringIO()
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            # Windows gives a pipe a legacy code page, which can't encode most chats.
            needs_utf8 = os.name == "nt" and not os.environ.get("PYTHONIOENCODING")
            encoding = "utf-8" if needs_utf8 else None
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        try:
            cli(prog_name="cursorkit", windows_expand_args=False)
        finally:
            sys.stdout.flush()
            gc.freeze()  # otherwise Python would scan every object as it exits
    except OSError as error:
        with suppress(OSError):
            print(
                f"Error: the output can't be written: {error.strerror}.",
                file=sys.stderr,
                flush=True,
            )
        os._exit(1)  # a normal exit would try the flush again, and print a traceback
