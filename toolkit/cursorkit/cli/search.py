import click

from cursorkit.chats.filter import ChatFilter
from cursorkit.cli.common import Run, data_command
from cursorkit.cli.filters import filter_options
from cursorkit.commands.search.job import SearchResult, search_chats
from cursorkit.commands.search.patterns import compile_pattern
from cursorkit.output.search import render_matches


@data_command(
    "search",
    example='cursorkit search "connection refused"\ncursorkit search --regex "TODO|FIXME"',
    result=SearchResult,
)
@click.argument("text")
@click.option("--regex", is_flag=True, help="TEXT is a Python regular expression.")
@click.option(
    "--limit", type=click.IntRange(1, 2**31 - 1), metavar="N", help="Stop after this many matches."
)
@filter_options
def command(run: Run, text: str, regex: bool, limit: int | None, chosen: ChatFilter) -> None:
    """Find text in titles, messages, thinking, tool calls and code, in any letter case.

    Each message that matches is listed once, with its number in `show`.
    """
    compile_pattern(text, regex=regex)  # a mistake in it is reported before any data is opened
    with run.open() as profile:
        result = search_chats(profile, text, chosen, regex=regex, limit=limit)
        run.stream(result, lambda: render_matches(result, colour=run.colour))
    run.exit()
