import click

from cursorkit.chats.users import for_each_user
from cursorkit.cli.common import data_command, format_option
from cursorkit.cli.run import Run
from cursorkit.commands.inventory import Inventory, take_inventory
from cursorkit.output.inventory import render_inventories


@data_command(
    "inventory", example="cursorkit inventory --all", result=Inventory, for_each_user=True
)
@format_option("csv", "markdown")
@click.option("--all", "everything", is_flag=True, help="Show every table, and every row of each.")
@click.option(
    "--deep", is_flag=True, help="Check every message for formats that are not understood."
)
@click.option("--space", is_flag=True, help="Read every row, to say what each chat keeps alive.")
def command(run: Run, form: str, everything: bool, deep: bool, space: bool) -> None:
    """Show what the data holds: databases, key types, conversations and workspaces."""
    with run.open_every_user() as profiles:
        results = for_each_user(profiles, lambda each: take_inventory(each, deep=deep, space=space))
    shown = [
        (
            inventory,
            run.suggest("doctor", *(["--user", each.layout.owner_name] if profiles[1:] else [])),
        )
        for each, inventory in results
    ]
    run.finish_for_users(results, lambda: render_inventories(shown, form, everything=everything))
