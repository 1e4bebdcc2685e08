from itertools import islice

import click

from cursorkit.cli.common import Run, data_command
from cursorkit.cli.filters import filter_options
from cursorkit.cli.streaming import long_document, print_lines
from cursorkit.jobs.chat_filter import ChatFilter
from cursorkit.jobs.search.job import SearchResult, search
from cursorkit.jobs.search.patterns import compile_pattern
from cursorkit.render.search import render_matches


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
    pattern = compile_pattern(text, regex=regex)
    if run.json:
        with long_document(run) as document, run.open() as profile:
            matches = search(profile, pattern, chosen)
            document.write({}, "matches", islice(matches, limit))
            document.add("truncated", next(matches, None) is not None)
    else:
        with run.open() as profile:
            matches = search(profile, pattern, chosen)
            print_lines(run, render_matches(islice(matches, limit), colour=run.colour))
            if next(matches, None):
                run.echo("There are more: raise --limit, or leave it out.")
    run.exit()
