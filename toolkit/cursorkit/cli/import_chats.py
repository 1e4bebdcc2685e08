import click

from cursorkit.change.apply import plan_resumption
from cursorkit.change.plan import Plan
from cursorkit.change.preview import Preview
from cursorkit.cli.common import Run, data_command
from cursorkit.cli.writing import Consent, carry_out, write_options
from cursorkit.jobs.importing.command import plan_import
from cursorkit.jobs.importing.places import split_map
from cursorkit.jobs.migrate.command import lasting_argument
from cursorkit.profile import Profile

_EXAMPLE = "cursorkit import old-laptop --map /Users/me/code=~/code"


@data_command("import", example=_EXAMPLE, result=Preview)
@click.argument("source", type=click.Path(readable=False))
@click.option(
    "--map",
    "maps",
    metavar="OLD=NEW",
    multiple=True,
    help="Where a folder of the source is now. May be repeated.",
)
@click.option(
    "--chat", "chats", metavar="CHAT", multiple=True, help="Only this chat. May be repeated."
)
@click.option(
    "--workspace",
    "workspaces",
    metavar="PATH",
    multiple=True,
    help="Only chats at or under this path of the source. May be repeated.",
)
@write_options
def command(
    run: Run,
    consent: Consent,
    source: str,
    maps: tuple[str, ...],
    chats: tuple[str, ...],
    workspaces: tuple[str, ...],
) -> None:
    """Merge in the chats of SOURCE: a snapshot, another profile, or a .backup or .corrupted file.

    Newer content is never replaced, and no setting or credential is copied.
    """
    pairs = [split_map(text) for text in maps]
    options = {"--map": [f"{old}={lasting_argument(new)}" for old, new in pairs]}
    options |= {"--chat": list(chats), "--workspace": list(workspaces)}
    arguments = [lasting_argument(source)]
    arguments += [
        word for name, values in options.items() for each in values for word in (name, each)
    ]

    def plan(profile: Profile) -> Plan:
        if resumption := plan_resumption(profile, "import", arguments):
            return resumption
        with run.open(source) as origin:
            return plan_import(
                profile, origin, maps=pairs, chats=chats, workspaces=workspaces, arguments=arguments
            )

    carry_out(run, consent, plan)
