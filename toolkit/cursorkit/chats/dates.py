"""Dates as people type them."""

import re
from calendar import monthrange
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

from cursorkit.errors import UsageError
from cursorkit.format.times import MONTHS
from cursorkit.text.wording import pointing_at

# Every part is optional, so that the match ends where the text stops being a date.
_DATE = re.compile(
    r"(?:(?P<year>\d{4})(?:[-/](?:(?P<month>\d\d?)(?:[-/](?:(?P<day>\d\d?)"
    r"(?:[T ](?:(?P<hour>\d\d):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.\d+)?)?"
    r"(?P<zone>Z|[+-]\d\d:\d\d)?)?)?)?)?)?)?)?",
    re.ASCII,
)
_WORDED = re.compile(
    r"(?:(?P<before>\d\d?) )?(?P<month>[a-z]{3,9})\.?(?: (?P<after>\d\d?),?)? (?P<year>\d{4})"
)
_AGE = re.compile(r"(?:(\d{1,6}) ?|last |an? )([a-z]+?)s?(?: ago)?", re.ASCII)
_DAYS = {
    **dict.fromkeys(("min", "minute"), 1 / 24 / 60),
    **dict.fromkeys(("h", "hour"), 1 / 24),
    **dict.fromkeys(("d", "day"), 1),
    **dict.fromkeys(("w", "week"), 7),
    **dict.fromkeys(("mo", "month"), 30),
    **dict.fromkeys(("y", "year"), 365),
}
_DAYS_AGO = {"today": 0, "yesterday": 1}


def parse_date(text: str, *, end_of_day: bool = False) -> datetime:
    """With no zone it is UTC. `end_of_day` gives the end of a day, a month or a year."""
    words, now = " ".join(text.lower().split()), datetime.now(UTC)
    if (age := _AGE.fullmatch(words)) and age[2] in _DAYS:
        with suppress(OverflowError):
            return now - timedelta(days=int(age[1] or 1) * _DAYS[age[2]])
    if words in _DAYS_AGO:
        text = (now - timedelta(days=_DAYS_AGO[words])).date().isoformat()
    elif (worded := _WORDED.fullmatch(words)) and worded["month"][:3] in MONTHS:
        parts = (
            worded["year"],
            MONTHS.index(worded["month"][:3]) + 1,
            worded["before"] or worded["after"],
        )
        text = "-".join(map(str, filter(None, parts)))
    return _numeric(text, end_of_day)


def _numeric(text: str, to_the_end: bool) -> datetime:
    match = _DATE.match(text)
    end = match.end() if match else 0
    if not (match and end) or end < len(text) or text[-1] in "T -/":
        raise _bad_date(text, end, "It is not a date")
    year, month, day = (int(match[name] or 1) for name in ("year", "month", "day"))
    clock = text[match.end("day") :] if match["day"] else ""
    try:
        time = datetime.fromisoformat(f"{year:04}-{month:02}-{day:02}{clock}")
        time = time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError) as error:
        named = re.match(r"year|month|day|hour|minute|second", str(error))
        part = named[0] if named else "zone"
        raise _bad_date(text, max(match.start(part), 0), f"There is no such {part}") from None
    if to_the_end and not clock:
        month = month if match["month"] else 12
        day = day if match["day"] else monthrange(year, month)[1]
        return datetime.combine(date(year, month, day), datetime.max.time(), UTC)
    return time


def _bad_date(text: str, index: int, cause: str) -> UsageError:
    return UsageError(
        f"{cause}:\n{pointing_at(text, index)}\n"
        "Write it as 2026-01-31, 2026-01, 2026-01-31T14:30+01:00, yesterday, 7d or 3mo."
    )
