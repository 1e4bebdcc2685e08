import click

from cursorkit.chats.filter import ChatFilter
from cursorkit.cli.common import data_command
from cursorkit.cli.filters import filter_options, redact_option
from cursorkit.cli.run import Run
from cursorkit.commands.search.job import SearchResult, search_chats
from cursorkit.commands.search.patterns import compile_patterns
from cursorkit.output.chats import short_ids
from cursorkit.output.search import render_matches

_EXAMPLE = """cursorkit search retry logic
cursorkit search "connection refused"
cursorkit search --regex "TODO|FIXME\""""


@data_command("search", example=_EXAMPLE, result=SearchResult)
@click.argument("words", metavar="TEXT...", nargs=-1, required=True)
@click.option("--regex", is_flag=True, help="Each TEXT is a Python regular expression.")
@click.option(
    "--limit",
    type=click.IntRange(1, 2**31 - 1),
    metavar="N",
    help="Stop after this many matches; with several words, this many chats.",
)
@click.option(
    "--everywhere",
    is_flag=True,
    help="Also search prompt logs, plans, copies of files, blobs and Cursor's search index.",
)
@redact_option
@filter_options
def command(
    run: Run,
    words: tuple[str, ...],
    regex: bool,
    limit: int | None,
    everywhere: bool,
    redact: bool,
    chosen: ChatFilter,
) -> None:
    """Find text in titles, messages, thinking, tool calls and code, in any letter case.

    Several words find the chats that hold all of them, best first. One TEXT is a phrase, and
    each message that has it is listed, with its number in `show`.
    """
    compile_patterns(words, regex=regex)  # a mistake is reported before any data is opened
    with run.open() as profile:
        result = search_chats(
            profile, words, chosen, regex=regex, limit=limit, everywhere=everywhere, redact=redact
        )
        ids = short_ids(profile.catalog.conversations)
        run.stream(result, lambda: render_matches(result, ids, colour=run.colour))
    run.exit()
