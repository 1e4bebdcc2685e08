"""Defines the `migrate` command, which makes chats follow a renamed or moved folder."""

from functools import partial

import click

from cursorkit.change.apply.applying import plan_resumption
from cursorkit.change.plan.model import Plan
from cursorkit.change.plan.preview import Preview
from cursorkit.change.waiting import Planner
from cursorkit.chats.profile import Profile
from cursorkit.cli.findings import describe_move
from cursorkit.cli.options import complete_workspace, data_command
from cursorkit.cli.run import Run
from cursorkit.cli.writing import WriteOptions, run_write_command, write_options
from cursorkit.commands.migrate import plan_migration
from cursorkit.errors import CursorkitError
from cursorkit.moves import planning

_EXAMPLE = """cursorkit migrate                          (inside the renamed folder)
cursorkit migrate ~/code/app ~/code/shop
cursorkit migrate app work/ --move-folder
cursorkit migrate ssh-remote+old ssh-remote+new"""


@data_command("migrate", example=_EXAMPLE, result=Preview)
@click.argument("old", required=False, shell_complete=complete_workspace)
@click.argument("new", required=False, type=click.Path(readable=False))
@click.option("--move-folder", is_flag=True, help="Rename the folder too. One volume only.")
@write_options
def command(
    run: Run, options: WriteOptions, old: str | None, new: str | None, move_folder: bool
) -> None:
    """Make chats follow a folder that was renamed or moved from OLD to NEW.

    NEW defaults to the current directory. With neither, the old path is worked out. OLD may be a
    parent of many projects, a whole SSH host or a workspace id. NEW may be the directory that
    the folder went into, as for mv.
    """
    if move_folder and new is None:
        raise click.UsageError("--move-folder needs both OLD and NEW.")

    def make_plan(profile: Profile) -> Plan:
        """Plans the move from OLD to NEW. Without OLD, resumes a move or else detects one."""
        if old is None:
            resumption = plan_resumption(profile, "migrate", [])
            return resumption or _plan_detected_move(run, options, profile)
        return plan_migration(profile, old, "." if new is None else new, move_folder=move_folder)

    def planner_for_later(confirmed: Plan) -> Planner:
        """Returns a planner for the confirmed move, to run once Cursor quits."""
        if old is None:
            return partial(planning.plan_confirmed_move, confirmed=confirmed.intent)
        source, target = confirmed.intent.arguments[:2]
        return partial(plan_migration, old=source, new=target, move_folder=move_folder)

    run_write_command(run, options, make_plan, planner_for_later=planner_for_later)


def _plan_detected_move(run: Run, options: WriteOptions, profile: Profile) -> Plan:
    """Works out where the current folder used to be, and plans the move of its chats.

    If that is uncertain, it asks the user, or fails with a command for each candidate.
    """
    moves, other_moves = planning.moves_to_here(profile)
    if not moves:
        return planning.plan_nothing_found(profile)
    choice = 1
    if len(moves) > 1 or (options.yes and not planning.is_safe_unasked(moves[0])):
        summaries = [move.summary(profile.catalog) for move in moves]
        lines = [f"  {number}. {describe_move(move)}" for number, move in enumerate(summaries, 1)]
        if not options.may_ask:
            commands = (run.suggest("migrate", move.old, move.new) for move in summaries)
            listing = "".join(
                f"\n{line}\n     {command}" for line, command in zip(lines, commands, strict=True)
            )
            raise CursorkitError(
                "It is not certain where this folder was. Nothing was changed. Run the command "
                f"of the right one:{listing}"
            )
        run.printer.echo("\n".join(["This folder may have been:", *lines]), err=True)
        choice = click.prompt("Which one", type=click.IntRange(1, len(moves)), err=True)
    chosen = moves.pop(choice - 1)
    return planning.plan_found_move(profile, chosen, [*moves, *other_moves])
