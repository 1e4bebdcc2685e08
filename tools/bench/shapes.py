"""Awkward profiles, each at a quarter of its size and whole, to see how the time grows."""

import hashlib
import json
import random
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from statistics import median

import apsw

from tests.support import sql
from tools.bench import jobs
from tools.bench.large import Shape
from tools.bench.measurement import Job, measure
from tools.bench.subject import temporary_subject

# Four times the data takes 4 times as long if the work is linear, and 16 if it is quadratic.
MOST_GROWTH = 8
SMALL = Shape(0, projects=10, chats=40, empty_chats=4, deleted_chats=0, messages=1000)
USUAL_JOBS = ("inventory", "chats", "doctor", "search", "snapshot", "migrate", "diff")
ALL_JOBS = {
    **jobs.JOBS,
    "show": Job("show", jobs.reading(jobs.show)),
}


@dataclass(frozen=True)
class Awkward:
    title: str
    shape: Callable[[float], Shape]
    """Given the share of the full size."""
    adjust: Callable = lambda subject, scale: None
    jobs: tuple[str, ...] = USUAL_JOBS
    most_repeats: int = 99


def add_message(subject, name, value):
    """Put a row into the first chat of the project that migrations move. Returns its key."""
    key = f"bubbleId:{subject.truth.projects[0].chats[0]}:{name}"
    sql(subject.database, "INSERT INTO cursorDiskKV VALUES (?, ?)", key, value)
    subject.truth.rows += 1
    subject.truth.messages += 1
    return key


def _add_large_value(subject, scale):
    add_message(subject, "large", json.dumps({"type": 2, "text": "log " * int(50e6 * scale)}))


def _fill_wal(subject, scale):
    chance = random.Random(1)
    with closing(apsw.Connection(str(subject.database))) as connection:
        connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        connection.pragma("wal_autocheckpoint", 0)
        connection.pragma("synchronous", 0)
        while subject.database_bytes < 1e9 * scale:
            blob = chance.randbytes(200_000)
            key = f"agentKv:blob:{hashlib.sha256(blob).hexdigest()}"
            connection.execute("INSERT INTO cursorDiskKV VALUES (?, ?)", (key, blob))
            subject.truth.rows += 1


def _workspaces(scale):
    count = max(int(2000 * scale), 2)
    return replace(SMALL, projects=count, chats=count, empty_chats=0, messages=count * 8)


def _empty_chats(scale):
    count = max(int(20_000 * scale), 200)
    return replace(SMALL, chats=count, empty_chats=count * 19 // 20, messages=count)


def _long_chat(scale):
    return replace(SMALL, projects=1, chats=1, empty_chats=0, messages=int(50_000 * scale))


SHAPES = {
    "workspaces": Awkward("2,000 workspaces", _workspaces),
    "empty-chats": Awkward("20,000 mostly empty chats", _empty_chats),
    "long-chat": Awkward("one chat of 50,000 messages", _long_chat, jobs=(*USUAL_JOBS, "show")),
    "large-value": Awkward("one 200 MB value", lambda scale: SMALL, _add_large_value),
    # A migration empties the WAL, so it comes last and runs once.
    "wal": Awkward("a 1 GB WAL", lambda scale: SMALL, _fill_wal, USUAL_JOBS[:-1], most_repeats=1),
}


def measure_shape(name, work, scale, repeats, time_limit):
    awkward, sizes = SHAPES[name], []
    repeats = min(repeats, awkward.most_repeats)
    for share in (scale / 4, scale):
        with temporary_subject(work / name, awkward.shape(share), time_limit) as subject:
            awkward.adjust(subject, share)
            chosen = [replace(ALL_JOBS[job], target=None, is_frugal=False) for job in awkward.jobs]
            sizes.append([measure(job, subject, repeats, f"{name}: {job.name}") for job in chosen])
    for quarter, whole in zip(*sizes, strict=True):
        whole.failure = whole.failure or quarter.failure
        if quarter.seconds and whole.seconds:
            growth = median(whole.seconds) / median(quarter.seconds)
            note = f"{growth:.1f} times the time of a quarter"
            whole.remark = "; ".join(filter(None, (note, whole.remark)))
            whole.missed += ["linear growth"] if growth > MOST_GROWTH else []
    return sizes[1]
