"""`make bench ARGS="..."`: times cursorkit beside a baseline, and checks every answer."""

import compileall
import dataclasses
import json
import os
import platform
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import click

import cursorkit
from tools.bench import limits, peers, shapes
from tools.bench.jobs import JOBS
from tools.bench.large import Shape, generate, truth_file
from tools.bench.measurement import measure, print_table
from tools.bench.page_cache import limited_cache
from tools.bench.subject import Subject

GROUPS = {"commands": list(JOBS), "shapes": list(shapes.SHAPES), "limits": [], "peers": []}
HELP_REPEATS = 15
MOST_MEMORY = 200e6
MOST_JOURNAL_PERCENT = 1


def _measure_commands(subject, names, repeats):
    size = subject.database_bytes
    found = []
    for name in names:
        each = measure(JOBS[name], subject, HELP_REPEATS if name == "help" else repeats)
        if each.peak_bytes > MOST_MEMORY:
            each.missed.append("memory")
        if each.remark.startswith("journal"):
            percent = float(each.remark.split()[1].rstrip("%"))
            each.missed += ["journal size"] if percent >= MOST_JOURNAL_PERCENT else []
        found.append(each)
    truth = subject.truth
    title = f"{size / 1e9:.2f} GB, {truth.active + truth.empty:,} chats, {truth.rows:,} rows"
    return title, found


@click.command(context_settings={"show_default": True})
@click.option("--gb", type=click.FloatRange(0.01), default=2.0, help="Size of the database.")
@click.option(
    "--job",
    "chosen",
    multiple=True,
    type=click.Choice([*GROUPS, *JOBS, *shapes.SHAPES]),
    help="Run only this job or group. May be repeated.",
)
@click.option("--repeats", type=click.IntRange(1, 30), default=5, help="Pairs of runs per command.")
@click.option(
    "--other-repeats", type=click.IntRange(1, 30), default=1, help="For shapes, limits and peers."
)
@click.option(
    "--profile",
    type=click.Path(file_okay=False, path_type=Path),
    help="A generated home to reuse; it is generated if absent, and kept. Migrations are undone.",
)
@click.option(
    "--work",
    type=click.Path(exists=True, file_okay=False),
    default="/var/tmp",
    help="A directory on disk for profiles and copies.",
)
@click.option(
    "--cold",
    is_flag=True,
    help="Start each command with its input on disk only, and cache 8 GB at most. Linux only.",
)
@click.option("--shape-scale", type=click.FloatRange(0.01), default=1.0, help="Shrinks the shapes.")
@click.option("--time-limit", default=600.0, help="Seconds for one run of cursorkit.")
@click.option("--peer-time-limit", default=120.0, help="Seconds for one run of a peer.")
@click.option("--peer-python", help="The Python, 3.12 or newer, that peers are installed with.")
@click.option("--save", type=click.File("w", encoding="utf-8"), help="Write every timing as JSON.")
def main(**given):
    """Exits with 1 if cursorkit gave a wrong answer, else with 4 if it missed a target."""
    compileall.compile_dir(Path(cursorkit.__file__).parent, quiet=1)  # as pip does on installing
    with tempfile.TemporaryDirectory(prefix="cursorkit-bench-", dir=given["work"]) as work:
        print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
        tables = {}
        for title, found in _tables(Path(work).resolve(), SimpleNamespace(**given)):
            print_table(title, found)
            tables[title] = found
    if given["save"]:
        json.dump(tables, given["save"], indent=1, default=dataclasses.asdict)
    own = [each for title, found in tables.items() if title != "Peers" for each in found]
    sys.exit(1 if any(each.failure for each in own) else 4 * any(each.missed for each in own))


def _tables(work, options):
    chosen = set(options.chosen or GROUPS)
    chosen |= {name for group in chosen for name in GROUPS.get(group, ())}
    shape, repeats = Shape.of_size(options.gb), options.other_repeats
    if names := [name for name in JOBS if name in chosen]:
        home = (options.profile or work / "home").resolve()
        with limited_cache(home, work) if options.cold else nullcontext():
            if not truth_file(home).exists():
                print(f"Generating {home} ...", file=sys.stderr)
                generate(home, shape)
            subject = Subject(home, work, options.time_limit)
            shape, subject.is_cold = subject.truth.shape, options.cold
            title, found = _measure_commands(subject, names, options.repeats)
        yield title + ", cold" * options.cold, found
    scale = options.shape_scale
    for name, awkward in shapes.SHAPES.items():
        if name in chosen:
            title = awkward.title + (f", scaled by {scale:g}" if scale != 1 else "")
            yield title, shapes.measure_shape(name, work, scale, repeats, options.time_limit)
    if "limits" in chosen:
        caps = f"{limits.MEMORY_CAP / 1e6:.0f} MB and {limits.TIME_CAP} s"
        yield f"Rows past the limits, under caps of {caps}", limits.measure_limits(work, repeats)
    if "peers" in chosen:
        python = options.peer_python or peers.newest_python()
        yield "Peers", peers.measure_peers(work, shape, repeats, options.peer_time_limit, python)


if __name__ == "__main__":
    main()
