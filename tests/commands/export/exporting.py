"""Runs `export`, and reads what it wrote."""

from pathlib import Path


def export(run, out, *options):
    return [(Path(f["path"]), f["outcome"]) for f in run.json("export", out, *options)["files"]]
