"""Dates as people type them. The clock stands at Friday, 2026-11-27, 10:00 at UTC-8."""

import time
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from cursorkit import UsageError
from cursorkit.format.messages.times import parse_prompt_time
from cursorkit.sample.builder import user
from cursorkit.text import dates
from cursorkit.text.dates import LOCAL_CLOCK, UTC_CLOCK, parse_date, parse_period_end
from tests.support import posix_only

pytestmark = [posix_only, pytest.mark.usefixtures("pacific_time")]


@pytest.fixture(autouse=True)
def fixed_now(monkeypatch):
    class Stopped(datetime):
        @classmethod
        def now(cls, zone=None):
            return datetime(2026, 11, 27, 18, tzinfo=UTC)

    monkeypatch.setattr(dates, "datetime", Stopped)


@pytest.mark.parametrize(
    ("typed", "in_utc"),
    [
        ("Nov 5", "2026-11-05 08:00"),
        ("Dec 24", "2025-12-24 08:00"),
        ("Feb 29", "2024-02-29 08:00"),
        ("november", "2026-11-01 07:00"),
        ("Nov 5th 2026", "2026-11-05 08:00"),
        ("5 November 2026, 2:30 pm", "2026-11-05 22:30"),
        (" NOW ", "2026-11-27 18:00"),
        ("9:30", "2026-11-27 17:30"),
        ("14:30", "2026-11-26 22:30"),
        ("9am", "2026-11-27 17:00"),
        ("0:00", "2026-11-27 08:00"),
        ("today", "2026-11-27 08:00"),
        ("yesterday at 14:30", "2026-11-26 22:30"),
        ("monday", "2026-11-23 08:00"),
        ("Fri", "2026-11-27 08:00"),
        ("last friday", "2026-11-20 08:00"),
        ("11/25/2026", "2026-11-25 08:00"),
        ("25.11.2026", "2026-11-25 08:00"),
        ("05/05/2026", "2026-05-05 07:00"),
        ("2026.11.05", "2026-11-05 08:00"),
        ("20261105", "2026-11-05 08:00"),
        ("2026-11-05 14:30", "2026-11-05 22:30"),
        ("2026-11-25 9:30", "2026-11-25 17:30"),
        ("2026-11-25 9:30 UTC", "2026-11-25 09:30"),
        ("2026-11-25T09:30:00.000Z", "2026-11-25 09:30"),
        ("2026-11-25 9:30+0100", "2026-11-25 08:30"),
        ("2026-11-25 9:30 UTC+1", "2026-11-25 08:30"),
        ("2026-11-25 9:30 PST", "2026-11-25 17:30"),
        ("3 wks", "2026-11-06 18:00"),
        ("1yr", "2025-11-27 18:00"),
        ("1.5h", "2026-11-27 16:30"),
        (".5h", "2026-11-27 17:30"),
        ("1h30m", "2026-11-27 16:30"),
        ("1h 30min", "2026-11-27 16:30"),
        ("1 hour and 30 minutes ago", "2026-11-27 16:30"),
        ("2 days, 3 hrs", "2026-11-25 15:00"),
        ("2.30pm", "2026-11-26 22:30"),
        ("Oct 1 9.45 am", "2026-10-01 16:45"),
        ("2026-11-05 14.30", "2026-11-05 22:30"),
        ("25.11.2026 14.30", "2026-11-25 22:30"),
        ("yesterday 2.30 p.m.", "2026-11-26 22:30"),
        ("Nov 5 14h30", "2026-11-05 22:30"),
        ("5pm yesterday", "2026-11-27 01:00"),
        ("Nov 5 at 14", "2026-11-05 22:00"),
        ("noon on monday", "2026-11-23 20:00"),
    ],
)
def test_understood(typed, in_utc):
    assert parse_date(typed, LOCAL_CLOCK) == datetime.fromisoformat(f"{in_utc}Z")


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("05/11/2026", "it may be 11 May 2026 or 5 November 2026"),
        ("05.11.2026 14:30", "is ambiguous"),
        ("25/11/26", "it may be 25 November 2026 or 26 November 2025"),
        ("6m", "6min for minutes, or 6mo for months"),
        ("90", "no unit"),
        ("1y6m", "6min for minutes, or 6mo for months"),
        ("1h30", "1:30 for that time of day, or 1h30min for that long ago"),
        ("Sep 21 at 9", "write 9am or 9pm"),
        ("5.11", "not a date"),
        ("Nov 5 2.5pm", "not a date"),
        ("Oct 45", "not a date"),
        *((typed, "not a date") for typed in ("Sep 21 9", "Sep 21 14", "Sep 1-5", "Sep '25")),
        *((typed, "not a date") for typed in ("-2h", "9:00-10:00")),
        ("1000", "no unit"),
        ("2026-11-01 1:30", "the clocks were changed"),
        ("2026-03-08 2:30", "the clocks were changed"),
        ("2026-11-05 14:30 IST", "not this machine's zone"),
        ("2026-13-01", "no such month"),
        ("Feb 30", "not a date"),
        ("5th", "not a date"),
        ("", "not a date"),
        ("999999y", "no such date"),
    ],
)
def test_refused_with_the_cause(typed, cause):
    with pytest.raises(UsageError, match=cause):
        parse_date(typed, LOCAL_CLOCK)


@pytest.mark.parametrize(
    ("since", "until", "in_utc"),
    [
        (None, "Nov 30", "2026-12-01 07:59:59"),
        (None, "Dec 24", "2025-12-25 07:59:59"),
        (None, "sunday", "2026-11-23 07:59:59"),
        (None, "18:00", "2026-11-27 02:00:59"),
        ("monday", "sunday", "2026-11-30 07:59:59"),
        ("9:00", "18:00", "2026-11-28 02:00:59"),
        ("Nov 1", "Dec 24", "2026-12-25 07:59:59"),
        ("Oct 12", "Oct 10", "2026-10-11 06:59:59"),
        ("Dec 12", "Dec 10", "2025-12-11 07:59:59"),
        (None, "2026-11-05 14:13", "2026-11-05 22:13:59"),
        (None, "2026-11-05 14:13:00", "2026-11-05 22:13:00"),
    ],
)
def test_the_end_of_a_period(since, until, in_utc):
    end = parse_period_end(until, LOCAL_CLOCK, since and parse_date(since, LOCAL_CLOCK))
    assert f"{end:%Y-%m-%d %H:%M:%S}" == in_utc


def test_a_removal_reads_a_day_later_this_month_as_last_years(sample, run):
    sample.chat(sample.project("code/app"), "Recent", [user("Hello")])
    assert "read as 2026-11-30" in run("chats", "--until", "Nov 30").stderr
    done = run("prune", "--until", "Nov 30", "--no-archive", "--dry-run")
    assert "read as 2025-11-30" in done.stderr and "Recent" not in done.stdout


def test_a_day_ends_at_local_midnight_and_evidence_is_in_utc():
    end = parse_date("Nov 5", LOCAL_CLOCK, end_of_day=True)
    assert end.isoformat() == "2026-11-06T07:59:59.999999+00:00"
    assert time.tzname == ("PST", "PDT")
    assert parse_date("2026-11-05 14:30", UTC_CLOCK).isoformat() == "2026-11-05T14:30:00+00:00"


@pytest.mark.parametrize(
    ("stamp", "in_utc"),
    [
        ("8 Sept 2026, 13:11", "2026-09-08 13:11"),
        ("Tuesday, 8 Sept 2026, 13:11 (UTC+3)", "2026-09-08 10:11"),
        ("Tuesday 8 September 2026 at 1:11 pm (GMT-4)", "2026-09-08 17:11"),
    ],
)
def test_a_transcripts_stamp_may_have_the_day_first(stamp, in_utc):
    assert parse_prompt_time(stamp) == datetime.fromisoformat(f"{in_utc}Z")


DAYS = ["2026-11-26", "2026/11/26", "26.11.2026", "11/26/2026", "Nov 26", "26 Nov", "26. Nov 2026"]
DAYS += ["Thu, 26 Nov 2026", "November 26th, 2026", "26-Nov-2026", "yesterday", "thu", "Thursday"]
TIMES = ["14:35", "14.35", "2:35pm", "2.35 PM", "2:35 p.m.", "14h35", "14:35:00", "1435", "14,35"]
TIMES += ["14:35 Uhr", "14-35", "2 35 pm", "14.35.00", "14:35h", "235pm", "14.35h"]


@pytest.mark.parametrize("day", DAYS)
def test_no_spelling_is_read_as_another_time(day):
    spellings = [f"{day}{joint}{clock}" for clock in TIMES for joint in (" ", ", ", " at ")]
    spellings += [f"{clock} {day}" for clock in TIMES]
    readings = {}
    for typed in spellings:
        with suppress(UsageError):
            readings[typed] = f"{parse_date(typed, LOCAL_CLOCK):%Y-%m-%d %H:%M}"
    assert f"{day} 14:35" in readings
    assert {typed: read for typed, read in readings.items() if read != "2026-11-26 22:35"} == {}
