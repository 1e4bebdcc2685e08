"""Builds the demo's profile in an empty directory: `python -m cursorkit.sample HOME [SYSTEM]`."""

from pathlib import Path

import click

from cursorkit.paths.location import Platform
from cursorkit.sample.demo import build_collection, build_demo_home


@click.command()
@click.argument("home", type=click.Path(file_okay=False, path_type=Path))
@click.argument(
    "system", type=click.Choice([platform.value for platform in Platform]), required=False
)
@click.option("--no-chats", is_flag=True, help="Only the projects, as on a new machine.")
@click.option("--incident", is_flag=True, help="A disk with three homes, and an incident in one.")
def main(home: Path, system: str | None, no_chats: bool, incident: bool) -> None:
    """Build made-up Cursor data in HOME, a new or empty directory."""
    if home.exists() and any(home.iterdir()):
        raise click.ClickException(f"{home} is not empty. Name a new or empty directory.")
    if incident:
        build_collection(home.absolute(), Platform(system or "linux"))
    else:
        platform = Platform(system) if system else None
        build_demo_home(home.absolute(), platform, has_chats=not no_chats)


if __name__ == "__main__":
    main()
