"""Pairs each run of a job with a run of its baseline, and prints the figures."""

import shutil
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from statistics import median

from tabulate import tabulate

from tools.bench.process import Outcome, TimeLimitError, WrongAnswerError
from tools.bench.subject import Subject


@dataclass(frozen=True)
class Job:
    name: str
    prepare: Callable[[Subject], AbstractContextManager[Callable[[], tuple[Outcome, str]]]]
    """Yields a function that runs the command once, checks the answer, and adds a remark."""
    target: float | None = None
    baseline: Callable[[Subject], Outcome] = Subject.cp
    copies: int = 1
    """How many times the database's size it needs in free space."""
    large_target: float | None = None
    """From 10 GB on, if it is another."""
    is_frugal: bool = False
    """It must read under a tenth of the database, and write under a twentieth."""


@dataclass
class Measurement:
    name: str
    baseline: str
    target: float | None = None
    seconds: list[float] = field(default_factory=list)
    cpu_seconds: list[float] = field(default_factory=list)
    baseline_seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0
    read_share: float = 0
    written_share: float = 0
    remark: str = ""
    failure: str | None = None
    """A wrong answer, or none in time."""
    missed: list[str] = field(default_factory=list)

    @property
    def ratios(self):
        return [own / base for own, base in zip(self.seconds, self.baseline_seconds, strict=True)]

    def row(self):
        verdict = f"FAILED: {self.failure}" if self.failure else "ok" if self.seconds else "skipped"
        if self.missed:
            verdict = f"MISSED {', '.join(self.missed)}"
        result = "; ".join(filter(None, (verdict, self.remark)))
        if not self.seconds:
            return [self.name, *[""] * 9, result]
        return [
            self.name,
            f"{median(self.seconds):.2f}",
            f"{median(self.cpu_seconds):.2f}",
            f"{self.baseline} {median(self.baseline_seconds):.2f}",
            f"{median(self.ratios):.2f}",
            f"{min(self.ratios):.2f}-{max(self.ratios):.2f}",
            f"{self.target:g}" if self.target else "",
            f"{self.peak_bytes / 1e6:.0f}",
            f"{self.read_share:.1%}",
            f"{self.written_share:.1%}",
            result,
        ]


def measure(job, subject, repeats, label=None):
    size = subject.database_bytes
    target = (size > 10e9 and job.large_target) or job.target
    found = Measurement(label or job.name, job.baseline.__name__, target)
    print(f"{found.name} ...", file=sys.stderr, flush=True)
    needed = job.copies * subject.database_bytes * 1.05
    if shutil.disk_usage(subject.work).free < needed:
        found.remark = f"it needs {needed / 1e9:.0f} GB of free space"
        return found
    try:
        with job.prepare(subject) as once:
            for _ in range(repeats):
                subject.leave_a_wal()
                subject.set_cache(subject.database_files)
                if not subject.is_cold:
                    # The first large write after a pause also pays for the memory that caches it.
                    job.baseline(subject)
                baseline = job.baseline(subject)
                if subject.is_cold:
                    subject.set_cache(subject.data_files)
                outcome, found.remark = once()
                found.seconds.append(outcome.seconds)
                found.cpu_seconds.append(outcome.cpu_seconds)
                found.baseline_seconds.append(baseline.seconds)
                found.peak_bytes = max(found.peak_bytes, outcome.peak_bytes)
                found.read_share = outcome.read_bytes / size
                found.written_share = outcome.written_bytes / size
    except (WrongAnswerError, TimeLimitError) as error:
        found.failure = str(error)
    if not found.failure and target and median(found.ratios) > target:
        found.missed.append("time")
    if job.is_frugal and size > 1e9 and (found.read_share > 0.1 or found.written_share > 0.05):
        found.missed.append("bytes")
    return found


def print_table(title, measurements):
    headers = ["Job", "s", "CPU s", "Baseline, s", "Ratio", "Spread", "Target", "Peak MB"]
    headers += ["Read", "Written", "Result"]
    rows = [each.row() for each in measurements]
    print(f"\n## {title}\n\n{tabulate(rows, headers, 'github', disable_numparse=True)}", flush=True)
