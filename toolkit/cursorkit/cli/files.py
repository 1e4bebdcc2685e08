"""The `files` command: its options, and what it and `restore` print."""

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
from cursorkit.output.text import escape_controls, one_line, shorten, shown_place
from cursorkit.text.jsontext import to_bytes
from cursorkit.text.wording import count, size, some

Suggest = Callable[..., str]
_FEW_ROWS = 20
_FEW_LINES = 5
_FEW_OVERWRITTEN = 8
_SHORT_ID = 8
_LONGEST_CELL = 60
_USUAL_NOTES = (NO_ENCODING, NO_LINE_ENDINGS)
_NOT_SEARCHED = "Not searched: deleted chats, and reads by other projects' chats (--everywhere)."
_STATES = {
    OnDisk.MISSING: " The file is missing now.",
    OnDisk.DIFFERENT: " The file now differs from the newest.",
    OnDisk.SAME: " The file now equals the newest.",
}


def render_versions(
    found: FileVersions, typed: str | None, suggest: Suggest, *, everything: bool
) -> Iterator[str]:
    """`typed` is the path as it was given."""
    if not (found.versions or found.lost):
        yield from map(one_line, _nothing(found, suggest))
    elif found.is_folder:
        yield from _folder(found, typed or ".", suggest, everything)
    else:
        yield from _file(found, typed or "--unnamed", suggest, everything)
    yield from _limits(found)


def _limits(result: FileVersions | Restoration) -> Iterator[str]:
    if result.chats_only:
        yield CHATS_ONLY
    if not result.searched_everywhere:
        yield _NOT_SEARCHED


def _nothing(found: FileVersions, suggest: Suggest) -> Iterator[str]:
    if found.path is None:
        yield "Cursor kept no such text that nothing names."
    elif found.moved_to:
        yield f"{shown_place(found.path)} was migrated. See: {suggest('files', found.moved_to)}"
    else:
        what = "a file in " * found.is_folder + shown_place(found.path)
        yield f"{'This data has' if found.chats_only else 'Cursor kept'} no version of {what}."
        if found.namesakes:
            yield "These paths have versions:"
            yield from (f"  {suggest('files', each)}" for each in found.namesakes[:_FEW_LINES])
            if len(found.namesakes) > _FEW_LINES:
                yield f"  ... and {len(found.namesakes) - _FEW_LINES:,} more (--json)"
        if found.namesakes or found.is_folder:
            yield f"If the folder was renamed or moved, run this in it: {suggest('migrate')}"
        yield f"Texts that have lost their file's name: {suggest('files', '--unnamed')}"


def _time(time: datetime | None) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S}" if time else "undated"


def _file(found: FileVersions, typed: str, suggest: Suggest, everything: bool) -> Iterator[str]:
    versions = shown = found.versions
    before = found.files[0].before_prompt if found.files else None
    whole = [each for each in versions if each.grade is not Grade.PARTIAL]
    if len(versions) > _FEW_ROWS and not everything:
        shown = (whole or versions)[:_FEW_ROWS]
        shown += [each for each in whole[_FEW_ROWS:] if each.id == before]
    parts = f", and {len(versions) - len(whole):,} in part" if len(whole) < len(versions) else ""
    if found.path is None:
        yield f"{count(len(whole), 'whole text')} that nothing names{parts}, latest first."
    else:
        file = found.files[0]
        state = _STATES.get(file.on_disk, " It was deleted." * file.deleted)
        yield one_line(
            f"{count(len(whole), 'whole version')} of {shown_place(found.path)}{parts}.{state}"
        )
    if shown:
        last = ["First line"] if found.path is None else ["Chat", "Prompt"]
        headers = ["Version", "Time (UTC)", "Size", "Grade", "Source", *last]
        yield ""
        rows = (_version_row(each, each.id == before) for each in shown)
        yield from Table(headers, rows, last[-1:]).lines()
    if len(shown) < len(versions):
        yield f"... and {len(versions) - len(shown):,} more (--all)"
    yield ""
    notes = (f"{v.id[:_SHORT_ID]}: {n}" for v in shown for n in v.notes if n not in _USUAL_NOTES)
    yield from _few(notes, everything)
    yield from _losses({note for each in shown for note in each.notes})
    if everything:
        yield from (one_line(f"Lost: {e.source}, {_time(e.time)}: {e.reason}.") for e in found.lost)
    else:
        reasons = Counter((each.source, each.reason) for each in found.lost).most_common()
        yield from _few(
            (f"Lost: {count(n, f'{kind} record')}: {why}." for (kind, why), n in reasons), False
        )
    yield from map(one_line, _ways_back(found, typed, suggest))


def _ways_back(found: FileVersions, typed: str, suggest: Suggest) -> Iterator[str]:
    file = found.files[0] if found.files else None
    is_missing = file is not None and file.on_disk is OnDisk.MISSING
    to = typed if is_missing else f"restored-{file.name if file else 'text'}"
    others = [
        each.id
        for each in found.versions
        if each.grade is not Grade.PARTIAL and each.applied is not False and not each.on_disk
    ]
    if file and file.before_prompt and file.before_prompt in others:
        command = _version_command(typed, file.before_prompt, to, suggest)
        yield f"The text from before the last prompt that changed it: {command}"
        if (is_missing or file.deleted) and file.newest and file.newest != file.before_prompt:
            yield f"Its last text: {_version_command(typed, file.newest, to, suggest)}"
    elif others and not (file and file.before_prompt):
        yield f"To get one back: {_version_command(typed, others[0], to, suggest)}"
    elif others:
        yield "The file is as it was before the last prompt that changed it."


def _version_command(path: str, version: str, to: str, suggest: Suggest) -> str:
    return suggest("restore", path, "--version", version[:_SHORT_ID], "--to", to)


def _version_row(version: FileVersion, is_before_prompt: bool) -> list[Cell]:
    marks = ", never applied" * (version.applied is False) + ", on disk" * version.on_disk
    marks += ", before last prompt" * is_before_prompt
    row: list[Cell] = [
        version.id[:_SHORT_ID],
        _time(version.time),
        size(version.bytes),
        version.grade.value,
        version.source.value + marks,
    ]
    if version.path is None:
        return [*row, shorten(version.first_line or "", _LONGEST_CELL)]
    said = " ".join((version.prompt or version.title or "").split())
    return [*row, (version.conversation_id or "")[:_SHORT_ID], shorten(said, _LONGEST_CELL)]


def _losses(notes: set[str]) -> Iterator[str]:
    if NO_LINE_ENDINGS in notes:
        yield "A rebuilt version's line endings may differ from the file's."
    if NO_ENCODING in notes:
        yield "Only local history keeps a file's encoding. The others come back as UTF-8."


def _few(lines: Iterable[str], everything: bool) -> Iterator[str]:
    listed = list(lines)
    yield from map(one_line, listed if everything else listed[:_FEW_LINES])
    if not everything and len(listed) > _FEW_LINES:
        yield f"... and {len(listed) - _FEW_LINES:,} more (--all)"


def _folder(found: FileVersions, typed: str, suggest: Suggest, everything: bool) -> Iterator[str]:
    files, states = found.files, Counter(each.on_disk for each in found.files)
    changed = [f"{states[s]:,} {s}" for s in (OnDisk.MISSING, OnDisk.DIFFERENT) if states[s]]
    overwritten = [each for each in files if each.overwritten]
    changed += [f"{len(overwritten):,} overwritten by the agent"] if overwritten else []
    yield one_line(
        f"{count(len(files), 'file')} in {shown_place(found.path or '')} "
        f"{'has' if len(files) == 1 else 'have'} a history"
        + (f": {', '.join(changed)}." if changed else ".")
    )
    shown = files if everything else _first_rows(files)
    yield ""
    yield from Table(
        ["File", "Now", "Whole versions", "Newest (UTC)"], map(_file_row, shown), ["File"]
    ).lines()
    if len(shown) < len(files):
        yield f"... and {len(files) - len(shown):,} more (--all)"
    first = files[0].name if typed == "." else files[0].path
    yield ""
    yield one_line(f"One file's versions: {suggest('files', './' * first.startswith('-') + first)}")
    harmed = overwritten or [each for each in files if each.on_disk is not OnDisk.SAME]
    yield from _before_prompt(((e.name, e) for e in harmed), typed, "restored-before", suggest)
    if any(each.newest for each in files):
        yield one_line(f"The newest of each: {suggest('restore', typed, '--to', 'restored')}")


def _first_rows(files: list[KnownFile]) -> list[KnownFile]:
    """The last overwritten are among them, however many are missing or different."""
    kept = [n for n, each in enumerate(files) if each.overwritten][:_FEW_OVERWRITTEN]
    others = [n for n in range(min(len(files), _FEW_ROWS)) if n not in kept]
    return [files[n] for n in sorted([*kept, *others][:_FEW_ROWS])]


def _before_prompt(
    files: Iterable[tuple[str, KnownFile | WrittenFile]], typed: str, to: str, suggest: Suggest
) -> Iterator[str]:
    times = {name: file.before_prompt_at for name, file in files if file.before_prompt_at}
    if times:
        time = max(times.values())
        names = some(name for name in times if times[name] == time)
        command = suggest("restore", typed, "--at", f"{time:%Y-%m-%dT%H:%M:%SZ}", "--to", to)
        yield one_line(f"The folder before the last prompt that changed {names}: {command}")


def _file_row(file: KnownFile) -> list[Cell]:
    state = file.on_disk.value if file.on_disk is not OnDisk.UNKNOWN else "deleted" * file.deleted
    return [
        file.name,
        "overwritten" if file.overwritten else state,
        file.versions,
        _time(file.time),
    ]


def render_restoration(
    done: Restoration, typed: str | None, suggest: Suggest, *, everything: bool
) -> Iterator[str]:
    if done.is_folder:
        yield from _restored_folder(done, typed or ".", suggest, everything)
    else:
        yield from map(one_line, _restored_file(done, typed or "--unnamed", suggest))
    yield from _limits(done)


def _restored_file(done: Restoration, typed: str, suggest: Suggest) -> Iterator[str]:
    (file,) = done.written
    when = f"{_time(file.time)} UTC" if file.time else "undated"
    yield one_line(
        f"Wrote {shown_place(str(file.path))}: version {file.version[:_SHORT_ID]}, {when}, "
        f"{size(file.bytes)}, {file.grade}."
    )
    if file.alternative:
        command = _version_command(typed, file.alternative, f"{file.path}.other", suggest)
        yield f"{file.cautions[0]} To get that text: {command}"
    if file.before_prompt:
        command = _version_command(typed, file.before_prompt, f"{file.path}.before", suggest)
        yield f"The agent wrote this text. For the one from before that prompt: {command}"
    elif file.on_disk:
        yield "The file holds the same now. For an earlier text, give --version or --at."
    if file.first_found:
        yield "No record is that early, so this is the file as it was first found."
    yield from (*file.cautions[bool(file.alternative) :], *file.notes)


def _restored_folder(
    done: Restoration, typed: str, suggest: Suggest, everything: bool
) -> Iterator[str]:
    written, kinds = done.written, Counter(each.kind for each in done.omitted)
    grades = ", ".join(f"{n:,} {grade}" for grade, n in Counter(e.grade for e in written).items())
    when = f", as of {_time(done.at)} UTC" if done.at else ""
    yield one_line(
        f"Wrote {count(len(written), 'file')} to {shown_place(str(done.destination))}{when}"
        + (f": {grades}." if grades else ".")
    )
    if there := kinds[Omission.ALREADY_THERE]:
        yield f"{count(there, 'file was', 'files were')} there already."
    named = [(each.path.relative_to(done.destination).as_posix(), each) for each in written]
    doubts = [
        f"{name}: {file.cautions[0]} To get that text: "
        + _version_command(file.original or "", file.alternative, f"{file.path}.other", suggest)
        for name, file in named
        if file.alternative
    ]
    yield from _few(doubts, everything)
    if ruined := [(name, file) for name, file in named if file.before_prompt]:
        yield one_line(
            f"{count(len(ruined), 'file has', 'files have')} text that the agent wrote over an "
            f"earlier one: {some(name for name, _ in ruined)}."
        )
        yield from _before_prompt(ruined, typed, "restored-before", suggest)
    cautions = (f"{n}: {c}" for n, file in named for c in file.cautions[bool(file.alternative) :])
    yield from _few(cautions, everything)
    if early := [name for name, file in named if file.first_found]:
        yield one_line(
            f"No record is that early for {count(len(early), 'file')}, written as first found: "
            f"{some(early, len(early) if everything else _FEW_LINES)}."
        )
    if omitted := [each for each in done.omitted if each.kind is not Omission.ALREADY_THERE]:
        shown = omitted if everything else omitted[:_FEW_ROWS]
        yield f"\nNot written: {count(len(omitted), 'file')}."
        yield from (one_line(f"  {each.name}: {each.reason}") for each in shown)
        if len(shown) < len(omitted):
            yield f"  ... and {len(omitted) - len(shown):,} more (--all)"
        yield ""
    yield from _losses({note for each in written for note in each.notes})
    yield "Cursor keeps only the files that were edited in it, or that the agent read."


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


def chosen_path(path: str | None, unnamed: bool) -> str | None:
    if unnamed and path is not None:
        raise click.UsageError("Give either PATH or --unnamed.")
    return None if unnamed else "." if path is None else path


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

    PATH need not exist any more, and is the current folder by default. `cursorkit restore` writes
    a version to a new file.
    """
    path = chosen_path(path, unnamed)
    with run.open() as profile:
        found = list_file_versions(
            profile,
            path,
            everywhere=everywhere,
            containing=containing,
            show=show,
            diff=diff,
            against=against,
        )
    if found.text is None or run.json:
        run.finish(found, lambda: render_versions(found, path, run.suggest, everything=everything))
        return
    run.printer.print_warnings()
    if diff is not None and not found.text:
        run.printer.echo("They are the same.", err=True)
    elif is_terminal(sys.stdout):
        run.printer.echo(escape_controls(found.text).removesuffix("\n"))
    else:
        click.echo(to_bytes(found.text), nl=False)  # byte for byte, for a pipe or a file
    run.exit()
