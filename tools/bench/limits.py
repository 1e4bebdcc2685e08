"""Rows past the limits on size and nesting are named and left alone, under tight caps."""

import json
from pathlib import Path

from cursorkit.limits import MAX_NESTING, MAX_VALUE_BYTES
from tools.bench import jobs
from tools.bench.measurement import Job, measure
from tools.bench.process import expect
from tools.bench.shapes import SMALL, add_message
from tools.bench.subject import temporary_subject

MEMORY_CAP = 400_000_000
TIME_CAP = 20


def _rows_past_limits(folder):
    """Each has a live link into the moving project, which a migration would otherwise rewrite."""
    file = Path(folder, "main.py")
    uri = {"$mid": 1, "external": file.as_uri(), "path": str(file), "scheme": "file"}
    start = json.dumps({"type": 1, "context": {"fileSelections": [{"uri": uri}]}})[:-1]

    def nested(depth):
        return f'{start}, "nested": {"[" * depth}{"]" * depth}}}'

    return {
        "just-too-large": f'{start}, "text": "{"x" * MAX_VALUE_BYTES}"}}',
        "larger-than-memory": f'{start}, "text": "{"x" * MEMORY_CAP}"}}',
        "just-too-deep": nested(MAX_NESTING + 1),
        "far-too-deep": nested(1_000_000),
    }


def measure_limits(work, repeats):
    with temporary_subject(work / "limits", SMALL, TIME_CAP) as subject:
        folder = subject.truth.projects[0].folder
        values = _rows_past_limits(folder)
        stored = {add_message(subject, name, value): value for name, value in values.items()}
        subject.memory_cap = MEMORY_CAP

        def migrate(subject):
            with jobs.migrated(subject, folder) as outcome:
                statement = "SELECT value = ? FROM cursorDiskKV WHERE key = ?"
                for key, value in stored.items():
                    found = jobs.query(subject.database, statement, value, key)
                    expect(f"{key} is as it was", found, [(1,)])
            document = outcome.document()
            told = "\n".join(document["warnings"] + document["notes"])
            expect("rows not named", [name for name in values if name not in told], [])
            return outcome

        checks = (jobs.inventory, jobs.search, jobs.audit, migrate)
        chosen = [Job(f"limits: {check.__name__}", jobs.reading(check)) for check in checks]
        return [measure(job, subject, repeats) for job in chosen]
