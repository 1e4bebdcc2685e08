import click

from cursorkit.change.apply import plan_resumption
from cursorkit.change.plan import Plan
from cursorkit.change.preview import Preview
from cursorkit.cli import writing
from cursorkit.cli.common import Run, data_command
from cursorkit.cli.completion import complete_workspace
from cursorkit.cli.writing import Consent, carry_out, write_options
from cursorkit.errors import CursorkitError
from cursorkit.jobs import found_moves
from cursorkit.jobs.doctor.moves import FoundMove
from cursorkit.jobs.migrate.command import plan_migration
from cursorkit.profile import Profile
from cursorkit.render.text import one_line
from cursorkit.wording import count

_EXAMPLE = """cursorkit migrate                          (inside the renamed folder)
cursorkit migrate ~/code/app ~/code/shop
cursorkit migrate ssh-remote+old/srv/app ssh-remote+new/srv/app"""


@data_command("migrate", example=_EXAMPLE, result=Preview)
@click.argument("old", required=False, shell_complete=complete_workspace)
@click.argument("new", required=False, type=click.Path(readable=False))
@click.option("--move-folder", is_flag=True, help="Rename the folder too. One volume only.")
@write_options
def command(
    run: Run, consent: Consent, old: str | None, new: str | None, move_folder: bool
) -> None:
    """Make chats follow a folder that was renamed or moved from OLD to NEW.

    NEW defaults to the current directory. With neither, the old path is worked out. OLD may be a
    parent of many projects.
    """
    if move_folder and new is None:
        raise click.UsageError("--move-folder needs both OLD and NEW.")

    def plan(profile: Profile) -> Plan:
        profile.wants_sizes = False
        if old is None:
            return plan_resumption(profile, "migrate", []) or _plan_unaided(run, consent, profile)
        return plan_migration(profile, old, "." if new is None else new, move_folder=move_folder)

    carry_out(run, consent, plan)


def describe_move(profile: Profile, move: FoundMove) -> str:
    old, new = profile.catalog.display(move.old), profile.catalog.display(move.new)
    confidence = "certain" if move.is_certain else "likely"
    head = one_line(f"{old} -> {new}: {count(len(move.chats), 'chat')}, {confidence}")
    return head + "".join(f"\n     - {one_line(line)}" for line in move.evidence)


def _plan_unaided(run: Run, consent: Consent, profile: Profile) -> Plan:
    moves, others = found_moves.moves_to_here(profile)
    if not moves:
        return found_moves.plan_nothing_found(profile)
    choice = 1
    if len(moves) > 1 or (consent.yes and not found_moves.is_safe_unasked(moves[0])):
        lines = [f"  {n}. {describe_move(profile, move)}" for n, move in enumerate(moves, 1)]
        if consent.yes or not writing.can_ask():
            display = profile.catalog.display
            commands = (run.suggest("migrate", display(m.old), display(m.new)) for m in moves)
            listing = "".join(f"\n{a}\n     {b}" for a, b in zip(lines, commands, strict=True))
            raise CursorkitError(
                "It is not certain where this folder was. Nothing was changed. Run the command "
                f"of the right one:{listing}"
            )
        run.echo("\n".join(["This folder may have been:", *lines]), err=True)
        choice = click.prompt("Which one", type=click.IntRange(1, len(moves)), err=True)
    chosen = moves.pop(choice - 1)
    return found_moves.plan_found_move(profile, chosen, [*moves, *others])
