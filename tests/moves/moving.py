"""Moves project folders as a user would, and reads what `doctor` makes of it."""

import shutil


def moved(run, *arguments):
    findings = run.json("doctor", *arguments, code=4)["findings"]
    return [
        (f["old"].lower(), f["new"].lower(), f["confidence"])
        for f in findings
        if f["kind"] == "moved"
    ]


def move(old, new, confidence):
    return str(old).lower(), str(new).lower(), confidence


def to_another_volume(old, new):
    """The same files in a folder with another inode and birth time."""
    shutil.copytree(old, new)
    shutil.rmtree(old)
