"""Reads dates and ages as people type them, and shows times on the user's own clock or in UTC."""

import re
import time as system_time
from calendar import monthrange
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo

from cursorkit.errors import UsageError
from cursorkit.text.wording import pointing_at

MINUTES_IN_UNIT = {
    **dict.fromkeys(("min", "minute"), 1),
    **dict.fromkeys(("h", "hr", "hour"), 60),
    **dict.fromkeys(("d", "day"), 24 * 60),
    **dict.fromkeys(("w", "wk", "week"), 7 * 24 * 60),
    **dict.fromkeys(("mo", "mth", "month"), 30 * 24 * 60),
    **dict.fromkeys(("y", "yr", "year"), 365 * 24 * 60),
}
"""The units of an age or an interval, each in the singular."""
_AGE = re.compile(
    r"(?:(\d{1,6}(?:\.\d+)?|\.\d+) ?|last |an? |one )([a-z]+?)s?\.?(?: ago)?", re.ASCII
)
_AGE_TERM = re.compile(r"(\d{1,6}) ?([a-z]+?)s?\b(?:,? and |,? )?", re.ASCII)
_HOURS_AND_NUMBER = re.compile(r"(\d\d?)h(\d\d)", re.ASCII)
_DOTTED_TIME = re.compile(r"(?<![\d.:])(\d\d?)\.(\d\d)(?= ?[ap]m|$)", re.ASCII)
_DECIMAL = re.compile(r"(?<![\d.:])\d+(?:\.\d+|,\d\d?)(?![\d.:])", re.ASCII)
_TIME_BEFORE_DAY = re.compile(r"(?:at )?(\d\S*(?: [ap]m)?),? (?:on )?((?:last )?[a-z]+day)")
_WITH_SECONDS = re.compile(r":\d\d:\d\d|[Tt]\d{6}", re.ASCII)
_TIME_RANGE = re.compile(r":\d\d ?- ?\d\d?:", re.ASCII)
_WITH_SHORT_YEAR = re.compile(r"\b\w+([-/.])\w+\1\d\d\b", re.ASCII)
_CLOCK_WORDS = {"noon": "12:00", "midday": "12:00", "midnight": "0:00"}
_YEAR_FIRST = re.compile(
    r"(?P<year>\d{4})(?:[-/.](?P<month>\d\d?)(?:[-/.](?P<day>\d\d?))?)?(?=$|[t ,])", re.ASCII
)
_DAYS_AGO = {"today": 0, "yesterday": 1}
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_NAMED_DAY = re.compile(
    r"(?P<last>last )?(?P<name>[a-z]{3,9}),?(?P<clock>(?: at)? \d\d?(?::| ?[ap]m\b).*)?"
)
_OFFSET_AFTER_UTC = re.compile(r"\b(?:utc|gmt) ?(?=[+-]\d)")
_BARE_HOUR = re.compile(r"\bat (\d\d?)$", re.ASCII)
_LONGEST_GUESSED_PERIOD = timedelta(days=183)  # a longer one is more likely two swapped dates
_EPOCH_YEAR = 1970
_LIKELY_YEARS = range(1990, 2101)
_YEARS_THAT_SYSTEMS_CONVERT = range(1971, 3000)
_LEAP_YEARS = (2000, 2004)
_EXAMPLES = "Write it as 2026-01-31, Jan 31, 2026-01-31 14:30, yesterday, monday, 7d or 3mo."


@dataclass(frozen=True)
class Clock:
    """Says whether times are read and shown in this machine's zone, or in UTC."""

    is_local: bool

    @property
    def name(self) -> str:
        """Returns the word for a column's heading: `local` or `UTC`."""
        return "local" if self.is_local and set(system_time.tzname) != {"UTC"} else "UTC"

    def reading(self, moment: datetime) -> datetime:
        """Returns a moment as this clock shows it."""
        is_convertible = self.is_local and moment.year in _YEARS_THAT_SYSTEMS_CONVERT
        return moment.astimezone() if is_convertible else moment.astimezone(UTC)

    def moment_of(self, reading: datetime) -> datetime:
        """Returns the moment, in UTC, at which this clock shows a time that has no zone."""
        if self.is_local and reading.year in _YEARS_THAT_SYSTEMS_CONVERT:
            return reading.astimezone(UTC)
        return reading.replace(tzinfo=UTC)

    def day(self, moment: datetime) -> str:
        """Formats the day of a moment."""
        return f"{self.reading(moment):%Y-%m-%d}"

    def minute(self, moment: datetime) -> str:
        """Formats a moment to the minute, for a column whose heading names the zone."""
        return f"{self.reading(moment):%Y-%m-%d %H:%M}"

    def second(self, moment: datetime) -> str:
        """Formats a moment to the second, for a column whose heading names the zone."""
        return f"{self.reading(moment):%Y-%m-%d %H:%M:%S}"

    def with_zone(self, moment: datetime, *, seconds: bool = False) -> str:
        """Formats a moment for a sentence: `2026-01-31 14:30 CET`."""
        text = self.second(moment) if seconds else self.minute(moment)
        return f"{text} {self.reading(moment).tzname()}"


LOCAL_CLOCK = Clock(is_local=True)
UTC_CLOCK = Clock(is_local=False)


@dataclass(frozen=True)
class _TypedDate:
    """Holds the parts of a date that were typed. Each of the others is None."""

    year: int | None = None
    month: int | None = None
    day: int | None = None
    time_of_day: time | None = None


def parse_date(
    text: str, clock: Clock = UTC_CLOCK, *, end_of_day: bool = False, may_be_ahead: bool = False
) -> datetime:
    """Returns the moment, in UTC, that a typed date or age means. Raises `UsageError` if in doubt.

    `end_of_day` gives the end of the day, month or year that is named. A weekday, a date with no
    year or a time with no date is the latest one that has begun, unless it `may_be_ahead`.
    """
    words, now = " ".join(text.lower().split()), datetime.now(UTC)
    if words == "now":
        return now
    try:
        if age := _parse_age(words) or _parse_age_in_several_units(words):
            return now - age
        today = clock.reading(now).date()
        words = _with_named_day_spelled_out(_with_plain_time(words), today, may_be_ahead)
        typed = _parse_parts(words, text)
        for candidate in _completions(typed, today):
            if may_be_ahead or candidate == typed or _moment(candidate, clock, text, False) <= now:
                return _moment(candidate, clock, text, end_of_day)
    except (OverflowError, ValueError):
        pass
    raise _bad_date(text, 0, "There is no such date")


def parse_period_end(
    text: str, clock: Clock, start: datetime | None, *, prefers_past: bool = False
) -> datetime:
    """Returns the last moment of the day or minute that a typed date names.

    One that lacks its year or its day is yet to come if it would otherwise be before a recent
    `start`, as for 9:00 to 18:00 typed at noon. Unless `prefers_past`, so is one later this month.
    """
    end = parse_date(text, clock, end_of_day=True)
    ahead = parse_date(text, clock, end_of_day=True, may_be_ahead=True)
    today, day_ahead = clock.reading(datetime.now(UTC)), clock.reading(ahead)
    is_later_this_month = day_ahead.month == today.month and ahead - end > timedelta(weeks=2)
    follows_start = start is not None and end < start and ahead - start < _LONGEST_GUESSED_PERIOD
    if follows_start or (is_later_this_month and not prefers_past):
        end = ahead
    names_minute = end.second == end.microsecond == 0 and not _WITH_SECONDS.search(text)
    return end + timedelta(minutes=1) - timedelta.resolution if names_minute else end


def has_two_readings(text: str, clock: Clock) -> bool:
    """Returns True if a date may mean a day that is past or one to come, as `Dec 31` may."""
    past = parse_date(text, clock, end_of_day=True)
    ahead = parse_date(text, clock, end_of_day=True, may_be_ahead=True)
    return ahead - past > timedelta(hours=1)


def _parse_age(words: str) -> timedelta | None:
    """Returns the length of an age such as `7d`, or None for a text that is no age."""
    if words.isascii() and words.isdigit() and len(words) < 8 and int(words) not in _LIKELY_YEARS:
        raise UsageError(
            f"'{words}' is ambiguous: it has no unit. Write {words}d for days, or give a date."
        )
    age = _AGE.fullmatch(words)
    if age and age[2] == "m":
        number = age[1] or 1
        raise UsageError(
            f"'{words}' is ambiguous: write {number}min for minutes, or {number}mo for months."
        )
    if age and age[2] in MINUTES_IN_UNIT:
        return (
            timedelta(minutes=float(age[1] or 1) * MINUTES_IN_UNIT[age[2]]) or timedelta.resolution
        )
    return None


def _parse_age_in_several_units(words: str) -> timedelta | None:
    """Returns the length of an age such as `1h30m`, or None for a text that is no such age."""
    if match := _HOURS_AND_NUMBER.fullmatch(words):
        hours, minutes = match.groups()
        raise UsageError(
            f"'{words}' is ambiguous: write {hours}:{minutes} for that time of day, or "
            f"{words}min for that long ago."
        )
    spaced = re.sub(r"(?<=[a-z])(?=\d)", " ", words.removesuffix(" ago"))
    terms = _AGE_TERM.findall(spaced)
    if len(terms) < 2 or _AGE_TERM.sub("", spaced):
        return None
    total, follows_hours = timedelta(), False
    for number, unit in terms:
        term = _parse_age(f"{number}min" if unit == "m" and follows_hours else number + unit)
        if term is None:
            return None
        total += term
        follows_hours = MINUTES_IN_UNIT.get(unit) == MINUTES_IN_UNIT["hour"]
    return total


def _with_plain_time(words: str) -> str:
    """Rewrites a time of day such as `2.30pm` or `noon` with a colon, and puts it after its day."""
    words = " ".join(_CLOCK_WORDS.get(word, word) for word in words.split())
    words = re.sub(r"(?<![a-z])([ap])\.m\b\.?", r"\1m", words)
    if hour := _BARE_HOUR.search(words):
        if int(hour[1]) in range(1, 13):
            raise UsageError(f"'{hour[0]}' is ambiguous: write {hour[1]}am or {hour[1]}pm.")
        words += ":00"
    if ":" not in words and not _DOTTED_TIME.fullmatch(words):  # alone, 5.11 may be a date
        words = _DOTTED_TIME.sub(r"\1:\2", words)
    match = _TIME_BEFORE_DAY.fullmatch(words)
    return f"{match[2]} {match[1]}" if match else words


def _with_named_day_spelled_out(words: str, today: date, may_be_ahead: bool) -> str:
    """Replaces `today`, `yesterday` or a lone weekday with the latest such date, or the next."""
    match = _NAMED_DAY.fullmatch(words)
    if match is None:
        return words
    days_ago = _DAYS_AGO.get(match["name"])
    for number, weekday in enumerate(_WEEKDAYS):
        if weekday.startswith(match["name"]):
            days_ago = (today.weekday() - number) % 7
            if match["last"] and days_ago == 0:
                days_ago = 7
            elif may_be_ahead and days_ago and not match["last"]:
                days_ago -= 7
    clock = match["clock"] or ""
    if days_ago is None:
        return words
    return f"{today - timedelta(days=days_ago)}{clock}"


def _parse_parts(words: str, text: str) -> _TypedDate:
    """Splits a date into its parts. One that begins with its year is always year, month and day."""
    match = _YEAR_FIRST.match(words)
    if match is None or (match.end() < len(words) and not match["day"]):
        return _parse_in_any_order(words, text)
    year, month, day = (int(part) if part else None for part in match.groups())
    assert year is not None
    if month is not None and not 1 <= month <= 12:
        raise _bad_date(words, match.start("month"), "There is no such month")
    if month and day is not None and not 1 <= day <= monthrange(year, month)[1]:
        raise _bad_date(words, match.start("day"), "There is no such day")
    if match.end() == len(words):
        return _TypedDate(year, month, day)
    rest = _read(words[match.end() + 1 :], text)
    if rest is None or rest.time_of_day is None or rest.day or rest.month or rest.year:
        raise _bad_date(text, min(match.end() + 1, len(text)), "It is not a time of day")
    return _TypedDate(year, month, day, rest.time_of_day)


def _parse_in_any_order(words: str, text: str) -> _TypedDate:
    """Reads a date whose parts may come in any order, and refuses one that reads in two ways."""
    readings = [_read(words, text)]
    if not re.match(r"\d{4}", words):
        readings.append(_read(words, text, dayfirst=True))
    if re.match(r"\d\d[-/.]\d\d?[-/.]\d\d?\b", words):
        readings.append(_read(words, text, yearfirst=True))
    distinct = list(dict.fromkeys(filter(None, readings)))
    if len(distinct) > 1:
        first, second = map(_spelled_out, distinct[:2])
        raise UsageError(
            f"'{text}' is ambiguous: it may be {first} or {second}. Write the month as a word, or "
            "the year first."
        )
    typed = distinct[0] if distinct else _TypedDate()
    if not _is_plain_reading(typed, words):
        raise _bad_date(text, 0, "It is not a date")
    return typed


def _is_plain_reading(typed: _TypedDate, words: str) -> bool:
    """Returns False if dateutil has read into some words what a person would hardly mean."""
    if not words[:1].isalnum() or "'" in words:  # as in `-2h` and `Sep '25`
        return False
    if typed.year is None and _TIME_RANGE.search(words):
        return False
    if typed.year:
        is_spelled = str(typed.year) in words or _WITH_SHORT_YEAR.search(words)
        if not (is_spelled and _EPOCH_YEAR <= typed.year <= _LIKELY_YEARS[-1]):
            return False  # as in `Nov 5 9` and `Nov 5 1430`
    if typed.month:
        return bool(typed.day) or typed.time_of_day is None
    return typed.time_of_day is not None and not (typed.year or typed.day)


def _spelled_out(typed: _TypedDate) -> str:
    """Words a date so that it reads in only one way: `5 November 2026`."""
    month = f"{date(_LEAP_YEARS[0], typed.month, 1):%B}" if typed.month else None
    return " ".join(str(part) for part in (typed.day, month, typed.year) if part)


def _read(words: str, text: str, **order: bool) -> _TypedDate | None:
    """Has dateutil read a date, or returns None if it can't. `order` settles day against month."""
    from dateutil import parser

    def zone_of(name: str | None, offset: int | None) -> tzinfo | None:
        """Returns the zone that was typed. A name alone must be this machine's, as names repeat."""
        if offset is not None:
            return timezone(timedelta(seconds=offset))
        offsets = zip(system_time.tzname, (system_time.timezone, system_time.altzone), strict=True)
        for own_name, seconds_west in offsets:
            if name == own_name:
                return timezone(timedelta(seconds=-seconds_west))
        if name:
            raise UsageError(
                f"'{text}' can't be read: {name} is no word for a time, and is not this machine's "
                "zone. Names of zones are not unique, so for another give its offset from UTC, in "
                "the form +HH:MM or -HH:MM."
            )
        return None

    if _DECIMAL.search(words):  # dateutil would drop what follows the point
        return None
    # dateutil would read UTC+1 as the zone one hour behind UTC.
    spelled = _OFFSET_AFTER_UTC.sub("", words).upper()
    # A part was typed if it comes out the same from two different defaults.
    defaults = (datetime(_LEAP_YEARS[0], 1, 1, 0), datetime(_LEAP_YEARS[1], 3, 2, 1))
    try:
        one, other = (
            parser.parse(spelled, default=default, tzinfos=zone_of, **order)  # type: ignore[call-overload]
            for default in defaults
        )
    except (ValueError, OverflowError):
        return None
    return _TypedDate(
        one.year if one.year == other.year else None,
        one.month if one.month == other.month else None,
        one.day if one.day == other.day else None,
        one.timetz() if one.hour == other.hour else None,
    )


def _completions(typed: _TypedDate, today: date) -> list[_TypedDate]:
    """Returns the dates that may be meant by one which lacks its year or its day, latest first."""
    if typed.year:
        return [typed]
    if typed.month is None:
        days = (today, today - timedelta(days=1))
        return [_TypedDate(day.year, day.month, day.day, typed.time_of_day) for day in days]
    years = range(today.year, today.year - 9, -1)  # there is a leap year among them
    return [
        _TypedDate(year, typed.month, typed.day, typed.time_of_day)
        for year in years
        if (typed.day or 1) <= monthrange(year, typed.month)[1]
    ]


def _moment(typed: _TypedDate, clock: Clock, text: str, is_end: bool) -> datetime:
    """Returns the moment of a date that has its year: its time, or else its start or its end."""
    assert typed.year is not None
    month = typed.month or (12 if is_end else 1)
    day = typed.day or (monthrange(typed.year, month)[1] if is_end else 1)
    time_of_day = typed.time_of_day or (time.max if is_end else time.min)
    reading = datetime.combine(date(typed.year, month, day), time_of_day)
    if reading.tzinfo:
        return reading.astimezone(UTC)
    moment = clock.moment_of(reading)
    if typed.time_of_day and moment != clock.moment_of(reading.replace(fold=1)):
        raise UsageError(
            f"'{text}' is ambiguous: the clocks were changed at that time. Add the zone's offset, "
            f"such as {clock.reading(moment):%z}."
        )
    return moment


def _bad_date(text: str, index: int, cause: str) -> UsageError:
    """Builds the error for a date that can't be read, pointing at the faulty character."""
    return UsageError(f"{cause}:\n{pointing_at(text, index)}\n{_EXAMPLES}")
