"""Adds to the demo's profile a chat in which the agent ruins two files.

Run it as `python -m cursorkit.sample.accident HOME`.
"""

import hashlib
from pathlib import Path

import click

from cursorkit.sample import builder
from cursorkit.sample.builder import SampleHome, put

_CART = "def total(prices):\n    return round(sum(prices) * 1.2, 2)\n"
_RUINED_CART = "def total(prices):\n    raise NotImplementedError\n"
_NOTES = "Ask about VAT before Friday.\n"


def add_accident(sample: SampleHome) -> str:
    """Adds a chat that overwrites `cart.py` and deletes `notes.md`, and returns the chat's id.

    Both files are in the sample's `code/app`.
    """
    folder = sample.home / "code" / "app"
    cart = str(folder / "cart.py")
    notes = str(folder / "notes.md")
    contents_by_key = {
        f"composer.content.{hashlib.sha256(text.encode()).hexdigest()}": text
        for text in (_CART, _RUINED_CART)
    }
    put(sample.database, "cursorDiskKV", contents_by_key)
    before_key, after_key = contents_by_key
    messages = [
        builder.user("Tidy up the project."),
        builder.tool(
            "read_file_v2", {"targetFile": notes}, {"contents": _NOTES, "totalLinesInFile": 2}
        ),
        builder.tool(
            "edit_file_v2",
            {"relativeWorkspacePath": cart},
            {"beforeContentId": before_key, "afterContentId": after_key},
        ),
        builder.tool(
            "delete_file", {"relativeWorkspacePath": notes}, {"fileDeletedSuccessfully": True}
        ),
        builder.assistant("I simplified the cart, and removed a stray file."),
    ]
    Path(cart).write_bytes(_RUINED_CART.encode())
    return sample.chat(sample.open(folder), "Tidy up", messages, chat_id="5e1f0c3a-tidy-up")


@click.command()
@click.argument("home", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(home: Path) -> None:
    """Add a chat that ruins two files to HOME, which `python -m cursorkit.sample` has built."""
    marker = home / "code" / "app" / "main.py"
    is_demo = marker.is_file() and marker.read_text(encoding="utf-8") == "print('hello')\n"
    if not is_demo or marker.with_name("cart.py").exists() or home.samefile(Path.home()):
        raise click.ClickException(f"{home} is not a fresh sample profile. Build one first.")
    add_accident(SampleHome(home.absolute()))


if __name__ == "__main__":
    main()
