"""Defines the `files` command, and formats what it and `restore` print.

Throughout, `typed_path` is the path as the user gave it, for use in suggested commands, and
`everything` means that no list is cut.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime

import click

from cursorkit.cli.console import is_terminal
from cursorkit.cli.options import data_command
from cursorkit.cli.run import Run
from cursorkit.commands.files.listing import list_file_versions
from cursorkit.commands.files.model import (
    CHATS_ONLY,
    FileVersion,
    FileVersions,
    KnownFile,
    Omission,
    OnDisk,
    Restoration,
    WrittenFile,
)
from cursorkit.format.file_versions.model import NO_ENCODING, NO_LINE_ENDINGS, Grade
from cursorkit.output.tables import Cell, Table
from cursorkit.output.text import abbreviate_paths, escape_controls, one_line, shorten
from cursorkit.text.dates import Clock
from cursorkit.text.jsontext import to_bytes
from cursorkit.text.wording import count, first_few, size

Suggest = Callable[..., str]
"""Builds a cursorkit command for the user to paste, as `Run.suggest` does."""

_MAX_ROWS = 20
_MAX_PROMPT_WIDTH = 80
_MAX_LINES = 5
_RESERVED_OVERWRITTEN_ROWS = 8
_SHORT_ID_LENGTH = 8
_MAX_CELL_WIDTH = 60
# Many versions have these notes, so they are explained once and not for each version.
_USUAL_NOTES = (NO_ENCODING, NO_LINE_ENDINGS)
_NOT_SEARCHED = "Not searched: deleted chats, and reads by other projects' chats (--everywhere)."
_ON_DISK_SENTENCES = {
    OnDisk.MISSING: " The file is missing now.",
    OnDisk.DIFFERENT: " The file now differs from the newest.",
    OnDisk.SAME: " The file now equals the newest.",
}
_EXAMPLE = """cursorkit files
cursorkit files src/cart.py
cursorkit files src/cart.py --diff 3fa1c09e"""
everywhere_option = click.option(
    "--everywhere",
    is_flag=True,
    help="Even in a large database, search what deleted chats left and all other projects' chats.",
)
unnamed_option = click.option(
    "--unnamed", is_flag=True, help="In place of PATH: the texts that have lost their file's name."
)
all_option = click.option("--all", "everything", is_flag=True, help="Show every row.")


def render_versions(
    history: FileVersions,
    typed_path: str | None,
    suggest: Suggest,
    clock: Clock,
    *,
    everything: bool,
) -> Iterator[str]:
    """Yields the earlier versions of a file, or the files in a folder that have any."""
    if not (history.versions or history.lost):
        yield from map(one_line, _no_history_lines(history, suggest))
    elif history.is_folder:
        yield from _folder_history_lines(history, typed_path or ".", suggest, clock, everything)
    else:
        yield from _file_history_lines(
            history, typed_path or "--unnamed", suggest, clock, everything
        )
    yield from _coverage_notes(history)


def _coverage_notes(result: FileVersions | Restoration) -> Iterator[str]:
    """Yields a note for each kind of place that was not searched for versions."""
    if result.chats_only:
        yield CHATS_ONLY
    if not result.searched_everywhere:
        yield _NOT_SEARCHED


def _no_history_lines(history: FileVersions, suggest: Suggest) -> Iterator[str]:
    """Yields a message that no version was found, and suggests where else to look."""
    if history.path is None:
        yield "Cursor kept no such text without its file's name."
    elif history.moved_to:
        command = suggest("files", history.moved_to)
        yield f"{abbreviate_paths(history.path)} was migrated. See: {command}"
    else:
        subject = abbreviate_paths(history.path)
        if history.is_folder:
            subject = f"a file in {subject}"
        opening = "This data has" if history.chats_only else "Cursor kept"
        yield f"{opening} no version of {subject}."
        if history.namesakes:
            yield "These paths have versions:"
            yield from (f"  {suggest('files', path)}" for path in history.namesakes[:_MAX_LINES])
            if len(history.namesakes) > _MAX_LINES:
                yield f"  ... and {len(history.namesakes) - _MAX_LINES:,} more (--json)"
        if history.namesakes or history.is_folder:
            yield f"If the folder was renamed or moved, run this in it: {suggest('migrate')}"
        yield f"Texts that have lost their file's name: {suggest('files', '--unnamed')}"


def _format_time(time: datetime | None, clock: Clock) -> str:
    """Returns a time to the second, or "undated" if there is none."""
    return clock.second(time) if time else "undated"


def _file_history_lines(
    history: FileVersions, typed_path: str, suggest: Suggest, clock: Clock, everything: bool
) -> Iterator[str]:
    """Yields a table of one file's versions, notes on them, and commands to restore one."""
    versions = history.versions
    before_prompt_id = history.files[0].before_prompt if history.files else None
    whole = [version for version in versions if version.grade is not Grade.PARTIAL]
    shown = versions
    if len(versions) > _MAX_ROWS and not everything:
        shown = (whole or versions)[:_MAX_ROWS]
        shown += [version for version in whole[_MAX_ROWS:] if version.id == before_prompt_id]
    yield _file_headline(history, len(whole))
    if shown:
        last_headers = ["First line"] if history.path is None else ["Chat", "Prompt"]
        headers = ["Version", f"Time ({clock.name})", "Size", "Grade", "Source", *last_headers]
        yield ""
        rows = (_version_row(version, clock, version.id == before_prompt_id) for version in shown)
        yield from Table(headers, rows, flexible=headers[-1:]).lines()
    if len(shown) < len(versions):
        yield f"... and {len(versions) - len(shown):,} more (--all)"
    yield ""
    unusual_notes = (
        f"{version.id[:_SHORT_ID_LENGTH]}: {note}"
        for version in shown
        for note in version.notes
        if note not in _USUAL_NOTES
    )
    yield from _first_lines(unusual_notes, everything)
    yield from _fidelity_notes({note for version in shown for note in version.notes})
    yield from _lost_version_lines(history, clock, everything)
    yield from map(one_line, _restore_suggestions(history, typed_path, suggest))


def _file_headline(history: FileVersions, whole_count: int) -> str:
    """Returns a line that counts a file's whole and partial versions, and gives its state now."""
    partial_count = len(history.versions) - whole_count
    in_part = f", and {partial_count:,} in part" if partial_count else ""
    if history.path is None:
        return f"{count(whole_count, 'whole text')} without a file name{in_part}, latest first."
    file = history.files[0]
    headline = (
        f"{count(whole_count, 'whole version')} of {abbreviate_paths(history.path)}{in_part}."
    )
    if file.on_disk in _ON_DISK_SENTENCES:
        headline += _ON_DISK_SENTENCES[file.on_disk]
    elif file.deleted:
        headline += " It was deleted."
    return one_line(headline)


def _lost_version_lines(history: FileVersions, clock: Clock, everything: bool) -> Iterator[str]:
    """Yields the versions whose text is lost: one by one, or counted by source and reason."""
    if everything:
        for lost in history.lost:
            yield one_line(f"Lost: {lost.source}, {_format_time(lost.time, clock)}: {lost.reason}.")
        return
    causes = Counter((lost.source, lost.reason) for lost in history.lost)
    lines = (
        f"Lost: {count(number, f'{source} record')}: {reason}."
        for (source, reason), number in causes.most_common()
    )
    yield from _first_lines(lines, everything=False)


def _restore_suggestions(history: FileVersions, typed_path: str, suggest: Suggest) -> Iterator[str]:
    """Yields the `restore` commands for the versions of a file that the user most likely wants."""
    file = history.files[0] if history.files else None
    is_missing = file is not None and file.on_disk is OnDisk.MISSING
    name = file.name if file else "text"
    destination = typed_path if is_missing else f"restored-{name}"
    restorable_ids = [
        version.id
        for version in history.versions
        if version.grade is not Grade.PARTIAL
        and version.applied is not False
        and not version.on_disk
    ]
    if file and file.before_prompt and file.before_prompt in restorable_ids:
        command = _restore_command(typed_path, file.before_prompt, destination, suggest)
        yield f"The text from before the last prompt that changed it: {command}"
        if (is_missing or file.deleted) and file.newest and file.newest != file.before_prompt:
            command = _restore_command(typed_path, file.newest, destination, suggest)
            yield f"Its last text: {command}"
    elif restorable_ids and not (file and file.before_prompt):
        command = _restore_command(typed_path, restorable_ids[0], destination, suggest)
        yield f"To get one back: {command}"
    elif restorable_ids:
        yield "The file is as it was before the last prompt that changed it."


def _restore_command(path: str, version: str, destination: str, suggest: Suggest) -> str:
    """Returns the command that restores one version of a file to `destination`."""
    return suggest("restore", path, "--version", version[:_SHORT_ID_LENGTH], "--to", destination)


def _version_row(version: FileVersion, clock: Clock, is_before_prompt: bool) -> list[Cell]:
    """Returns the table row of one version of a file."""
    source = version.source.value
    if version.applied is False:
        source += ", never applied"
    if version.on_disk:
        source += ", on disk"
    if is_before_prompt:
        source += ", before last prompt"
    row: list[Cell] = [
        version.id[:_SHORT_ID_LENGTH],
        _format_time(version.time, clock),
        size(version.bytes),
        version.grade.value,
        source,
    ]
    if version.path is None:
        return [*row, shorten(version.first_line or "", _MAX_CELL_WIDTH)]
    chat_id = (version.conversation_id or "")[:_SHORT_ID_LENGTH]
    prompt = " ".join((version.prompt or version.title or "").split())
    return [*row, chat_id, shorten(prompt, _MAX_CELL_WIDTH)]


def _fidelity_notes(notes: set[str]) -> Iterator[str]:
    """Yields a warning if the versions' notes say that line endings or encoding may differ."""
    if NO_LINE_ENDINGS in notes:
        yield "A rebuilt version's line endings may differ from the file's."
    if NO_ENCODING in notes:
        yield "Only local history keeps a file's encoding. The others come back as UTF-8."


def _first_lines(lines: Iterable[str], everything: bool) -> Iterator[str]:
    """Yields the first few lines and a count of the rest, or all of them if `everything`."""
    all_lines = list(lines)
    yield from map(one_line, all_lines if everything else all_lines[:_MAX_LINES])
    if not everything and len(all_lines) > _MAX_LINES:
        yield f"... and {len(all_lines) - _MAX_LINES:,} more (--all)"


def _folder_history_lines(
    history: FileVersions, typed_path: str, suggest: Suggest, clock: Clock, everything: bool
) -> Iterator[str]:
    """Yields a table of the files in a folder that have versions, and commands to restore them."""
    files = history.files
    states = Counter(file.on_disk for file in files)
    changes = [
        f"{states[state]:,} {state}"
        for state in (OnDisk.MISSING, OnDisk.DIFFERENT)
        if states[state]
    ]
    overwritten = [file for file in files if file.overwritten]
    if overwritten:
        changes.append(f"{len(overwritten):,} overwritten by the agent")
    folder = abbreviate_paths(history.path or "")
    verb = "has" if len(files) == 1 else "have"
    ending = f": {', '.join(changes)}." if changes else "."
    yield one_line(f"{count(len(files), 'file')} in {folder} {verb} a history{ending}")
    shown = files if everything else _files_to_show(files)
    yield ""
    yield from Table(
        ["File", "Now", "Whole versions", f"Newest ({clock.name})"],
        (_file_row(file, clock) for file in shown),
        ["File"],
    ).lines()
    if len(shown) < len(files):
        yield f"... and {len(files) - len(shown):,} more (--all)"
    example = files[0].name if typed_path == "." else files[0].path
    if example.startswith("-"):  # it would be taken for an option
        example = f"./{example}"
    yield ""
    yield one_line(f"One file's versions: {suggest('files', example)}")
    affected = overwritten or [file for file in files if file.on_disk is not OnDisk.SAME]
    named_files = ((file.name, file) for file in affected)
    yield from _suggest_folder_before_prompt(named_files, typed_path, "restored-before", suggest)
    if any(file.newest for file in files):
        command = suggest("restore", typed_path, "--version", "newest", "--to", "restored")
        yield one_line(f"The newest of each: {command}")


def _files_to_show(files: list[KnownFile]) -> list[KnownFile]:
    """Returns the files for a shortened table, in their original order.

    The most recently overwritten files are always among them, however many others are missing or
    different.
    """
    overwritten = [index for index, file in enumerate(files) if file.overwritten]
    reserved = overwritten[:_RESERVED_OVERWRITTEN_ROWS]
    others = [index for index in range(min(len(files), _MAX_ROWS)) if index not in reserved]
    shown = [*reserved, *others][:_MAX_ROWS]
    return [files[index] for index in sorted(shown)]


def _suggest_folder_before_prompt(
    files: Iterable[tuple[str, KnownFile | WrittenFile]],
    typed_path: str,
    destination: str,
    suggest: Suggest,
) -> Iterator[str]:
    """Yields the command that restores a folder to before the last prompt that changed `files`.

    Each file comes with the name to show for it.
    """
    times = {name: file.before_prompt_at for name, file in files if file.before_prompt_at}
    if times:
        latest = max(times.values())
        names = first_few(name for name in times if times[name] == latest)
        command = suggest(
            "restore", typed_path, "--at", f"{latest:%Y-%m-%dT%H:%M:%SZ}", "--to", destination
        )
        yield one_line(f"The folder before the last prompt that changed {names}: {command}")


def _file_row(file: KnownFile, clock: Clock) -> list[Cell]:
    """Returns the table row of one file in a folder's listing."""
    if file.overwritten:
        state = "overwritten"
    elif file.on_disk is not OnDisk.UNKNOWN:
        state = file.on_disk.value
    elif file.deleted:
        state = "deleted"
    else:
        state = ""
    return [file.name, state, file.versions, _format_time(file.time, clock)]


def render_restoration(
    restoration: Restoration,
    typed_path: str | None,
    suggest: Suggest,
    clock: Clock,
    *,
    everything: bool,
) -> Iterator[str]:
    """Yields a report of the file, or the folder's files, that `restore` wrote."""
    if restoration.is_folder:
        yield from _restored_folder_lines(
            restoration, typed_path or ".", suggest, clock, everything
        )
    else:
        yield from map(
            one_line, _restored_file_lines(restoration, typed_path or "--unnamed", suggest, clock)
        )
    yield from _coverage_notes(restoration)


def _restored_file_lines(
    restoration: Restoration, typed_path: str, suggest: Suggest, clock: Clock
) -> Iterator[str]:
    """Yields which version of a file was written, and why the user may want another."""
    (file,) = restoration.written
    when = clock.with_zone(file.time, seconds=True) if file.time else "undated"
    path = abbreviate_paths(str(file.path))
    version = file.version[:_SHORT_ID_LENGTH]
    yield one_line(f"Wrote {path}: version {version}, {when}, {size(file.bytes)}, {file.grade}.")
    if file.is_before_prompt:
        yield "That is the text from before the last prompt that changed the file."
        if restoration.prompt_ran_commands:
            yield (
                "That prompt also ran shell commands. If one changed the file before the first "
                f"edit, you need an earlier version. See: {suggest('files', typed_path)}"
            )
    if file.is_previous:
        yield "Cursor kept no text from before a prompt, so that is the one before the newest."
    if restoration.at:
        yield f"That is the file as of {clock.with_zone(restoration.at, seconds=True)}."
    if file.kept:
        yield f"The file that was there is kept as {abbreviate_paths(str(file.kept))}."
    if file.alternative:
        command = _restore_command(typed_path, file.alternative, f"{file.path}.other", suggest)
        yield f"{file.cautions[0]} To get that text: {command}"
    if file.before_prompt:
        command = _restore_command(typed_path, file.before_prompt, f"{file.path}.before", suggest)
        yield f"The agent wrote this text. For the one from before that prompt: {command}"
    elif file.on_disk:
        yield "The file holds the same now. For an earlier text, give --version or --at."
    if file.first_found:
        yield "No record is that early, so this is the file as it was first found."
    yield from _other_cautions(file)
    yield from file.notes


def _other_cautions(file: WrittenFile) -> list[str]:
    """Returns a restored file's cautions, except the one about its alternative version."""
    return file.cautions[1:] if file.alternative else file.cautions


def _restored_folder_lines(
    restoration: Restoration, typed_path: str, suggest: Suggest, clock: Clock, everything: bool
) -> Iterator[str]:
    """Yields how many of a folder's files were written, any doubts, and the files left out."""
    written = restoration.written
    grade_counts = Counter(file.grade for file in written)
    grades = ", ".join(f"{number:,} {grade}" for grade, number in grade_counts.items())
    destination = abbreviate_paths(str(restoration.destination))
    as_of = f", as of {clock.with_zone(restoration.at, seconds=True)}" if restoration.at else ""
    ending = f": {grades}." if grades else "."
    yield one_line(f"Wrote {count(len(written), 'file')} to {destination}{as_of}{ending}")
    omissions = Counter(file.kind for file in restoration.omitted)
    if already_there := omissions[Omission.ALREADY_THERE]:
        yield f"{count(already_there, 'file was', 'files were')} there already."
    named_files = [
        (file.path.relative_to(restoration.destination).as_posix(), file) for file in written
    ]
    if taken_back := [name for name, file in named_files if file.is_before_prompt]:
        names = first_few(taken_back, _MAX_LINES)
        yield one_line(f"These have their text from before one prompt: {names}.")
        if restoration.prompt:
            yield one_line(f"That prompt was: {shorten(restoration.prompt, _MAX_PROMPT_WIDTH)}")
        if restoration.prompt_ran_commands:
            yield "It also ran shell commands, and what they did is not taken back."
    if kept := [file.kept.name for file in written if file.kept]:
        yield one_line(f"What was there is kept beside each: {first_few(kept)}.")
    alternatives = []
    for name, file in named_files:
        if file.alternative:
            original = file.original or ""
            command = _restore_command(original, file.alternative, f"{file.path}.other", suggest)
            alternatives.append(f"{name}: {file.cautions[0]} To get that text: {command}")
    yield from _first_lines(alternatives, everything)
    if overwritten := [(name, file) for name, file in named_files if file.before_prompt]:
        yield one_line(
            f"{count(len(overwritten), 'file has', 'files have')} text that the agent wrote over "
            f"an earlier one: {first_few(name for name, _ in overwritten)}."
        )
        yield from _suggest_folder_before_prompt(
            overwritten, typed_path, "restored-before", suggest
        )
    cautions = (
        f"{name}: {caution}" for name, file in named_files for caution in _other_cautions(file)
    )
    yield from _first_lines(cautions, everything)
    if first_found := [name for name, file in named_files if file.first_found]:
        yield one_line(
            f"No record is that early for {count(len(first_found), 'file')}, written as first "
            f"found: {first_few(first_found, len(first_found) if everything else _MAX_LINES)}."
        )
    omitted = [file for file in restoration.omitted if file.kind is not Omission.ALREADY_THERE]
    if omitted:
        shown = omitted if everything else omitted[:_MAX_ROWS]
        yield f"\nNot written: {count(len(omitted), 'file')}."
        yield from (one_line(f"  {file.name}: {file.reason}") for file in shown)
        if len(shown) < len(omitted):
            yield f"  ... and {len(omitted) - len(shown):,} more (--all)"
        yield ""
    yield from _fidelity_notes({note for file in written for note in file.notes})
    yield "Cursor keeps only the files that were edited in it, or that the agent read."


def chosen_path(path: str | None, unnamed: bool) -> str | None:
    """Returns the PATH argument, "." if it was left out, or None for `--unnamed`."""
    if unnamed and path is not None:
        raise click.UsageError("Give either PATH or --unnamed.")
    if unnamed:
        return None
    return "." if path is None else path


@data_command("files", example=_EXAMPLE, result=FileVersions)
@click.argument("path", required=False, type=click.Path(readable=False))
@click.option("--show", metavar="ID", help="Print this version, or `newest`.")
@click.option(
    "--diff", metavar="ID", help="Print the changes from this version to the file on disk."
)
@click.option("--against", metavar="ID", help="With --diff: to this version instead.")
@all_option
@everywhere_option
@unnamed_option
@click.option(
    "--containing", metavar="TEXT", default="", help="With --unnamed: only those with this."
)
def command(
    run: Run,
    path: str | None,
    show: str | None,
    diff: str | None,
    against: str | None,
    everything: bool,
    everywhere: bool,
    unnamed: bool,
    containing: str,
) -> None:
    """List the earlier versions that Cursor kept of a file, or the files in a folder that have any.

    PATH need not exist any more, and is the current folder by default. `cursorkit restore` gets
    a version back.
    """
    path = chosen_path(path, unnamed)
    with run.open() as profile:
        history = list_file_versions(
            profile,
            path,
            everywhere=everywhere,
            containing=containing,
            show=show,
            diff=diff,
            against=against,
        )
    if history.text is None or run.json:
        run.finish(
            history,
            lambda: render_versions(history, path, run.suggest, run.clock, everything=everything),
        )
        return
    run.printer.print_warnings()
    if diff is not None and not history.text:
        run.printer.echo("They are the same.", err=True)
    elif is_terminal(sys.stdout):
        run.printer.echo(escape_controls(history.text).removesuffix("\n"))
    else:
        click.echo(to_bytes(history.text), nl=False)  # byte for byte, for a pipe or a file
    run.exit()
