"""Parses the times that Cursor stores. A time that can't be read stays unknown."""

import re
from datetime import UTC, datetime, timedelta

from cursorkit.text.jsontext import Json, dig

STEP_TIME = "startedAtMs"
"""The member in which a message that was read from an agent state gets its tool call's time."""
TIME_MEMBERS = (
    "createdAt",
    "timingInfo.clientRpcSendTime",
    "timestamp",
    "created_at",
    "date",
    "time",
    "updatedAt",
    "updated_at",
    "lastModified",
    STEP_TIME,
)
"""The members that may hold a message's time, in order of preference. A dot means nesting."""
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_PROMPT_TIME = re.compile(
    r"(?:[a-z]+day,? |(?:mon|tue|wed|thu|fri|sat|sun),? )?"
    r"(?:(?P<day_first>\d\d?) )?(?P<month>[a-z]{3})[a-z]*\.?(?: (?P<day>\d\d?))?,? "
    r"(?P<year>\d{4})(?:,| at)? (?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d))?"
    r"(?: ?(?P<half>[ap])\.?m\.?)?"
    r"(?: \((?:utc|gmt)(?:(?P<sign>[-+\u2212])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?)?\))?"
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Smaller numbers are durations or placeholders: Cursor stores both in time-like members.
_EARLIEST_SECONDS = 946_684_800
_LATEST_SECONDS = 32_503_680_000


def parse_time(value: Json) -> datetime | None:
    """Parses ISO text, or epoch seconds or milliseconds, as a UTC time.

    Returns None if it can't.
    """
    try:
        if isinstance(value, str) and not value.replace(".", "", 1).isdigit():
            parsed = datetime.fromisoformat(value)
            return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
        number = float(value)
    except (ValueError, TypeError, OverflowError):
        return None
    for milliseconds in (number * 1000, number):
        if _EARLIEST_SECONDS <= milliseconds / 1000 < _LATEST_SECONDS:
            return _EPOCH + timedelta(milliseconds=milliseconds)
    return None


def first_time(value: Json, members: tuple[str, ...]) -> tuple[datetime | None, str | None]:
    """Returns the first readable time among an object's members, and the name of that member.

    A dot in a name leads into a nested object.
    """
    if not isinstance(value, dict):
        return None, None
    for member in members:
        stored = dig(value, *member.split(".")) if "." in member else value.get(member)
        if stored is None:
            continue
        if time := parse_time(stored):
            return time, member
    return None, None


def epoch_ms(time: datetime) -> int:
    """Converts a time to whole milliseconds since 1970."""
    return (time - _EPOCH) // timedelta(milliseconds=1)


def parse_prompt_time(text: str) -> datetime | None:
    """Parses a prompt's timestamp, such as `Tuesday, Sep 8, 2026, 1:11 PM (UTC+3)`, as UTC.

    The day may come before the month. Returns None for another format or language.
    """
    match = _PROMPT_TIME.fullmatch(" ".join(text.lower().split()))
    if match is None:
        return None
    names = ("year", "hour", "minute", "second")
    year, hour, minute, second = (int(match[name] or 0) for name in names)
    day = int(match["day"] or match["day_first"] or 0)
    if match["half"] == "a":
        hour = hour % 12
    elif match["half"] == "p":
        hour = hour % 12 + 12
    offset = timedelta(hours=int(match["hours"] or 0), minutes=int(match["minutes"] or 0))
    if match["sign"] != "+":
        offset = -offset
    try:
        month = MONTHS.index(match["month"]) + 1
        return datetime(year, month, day, hour, minute, second, tzinfo=UTC) - offset
    except (ValueError, OverflowError):
        return None
