"""The numbers behind the report's charts. Lengths are percentages, so the page can scale them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import date, datetime, timedelta
from typing import NamedTuple

from cursorkit.commands.inventory import ChatCounts
from cursorkit.text.wording import size

_MOST_BARS = 6
_MOST_COLUMNS = 60
_THINNEST = 0.6


class Bar(NamedTuple):
    label: str
    amount: str
    length: float
    start: float = 0


class Activity(NamedTuple):
    unit: str
    columns: list[Bar]
    peak: int
    undated: int


def _percent(part: float, whole: float) -> float:
    """Anything above zero stays visible."""
    return round(max(100 * part / whole, _THINNEST), 2) if part else 0


def size_bars(sizes: Iterable[tuple[str, int]]) -> list[Bar]:
    """The largest few, and one bar for all the rest."""
    ranked = sorted((each for each in sizes if each[1]), key=lambda each: -each[1])
    if len(rest := ranked[_MOST_BARS - 1 :]) > 1:
        ranked[_MOST_BARS - 1 :] = [(f"{len(rest):,} others", sum(number for _, number in rest))]
    largest = max((number for _, number in ranked), default=0)
    return [Bar(label, size(number), _percent(number, largest)) for label, number in ranked]


def state_arcs(counts: ChatCounts) -> Iterator[Bar]:
    start = 0.0
    for state in ("active", "empty", "damaged"):
        number = getattr(counts, state)
        length = 100 * number / (counts.total or 1)
        yield Bar(state, f"{number:,}", round(length, 2), round(start, 2))
        start += length


def activity(times: Iterable[datetime | None]) -> Activity:
    """Counts by day, week, month or year: the finest that fits."""
    days = Counter(time.date() if time else None for time in times)
    undated = days.pop(None, 0)
    dated = {day: number for day, number in days.items() if day}
    if not dated:
        return Activity("day", [], 0, undated)
    first, last = min(dated), max(dated)
    for unit in ("day", "week", "month", "year"):
        steps = range(_step(first, unit), _step(last, unit) + 1)
        if len(steps) <= _MOST_COLUMNS:
            break
    counts: Counter[int] = Counter()
    for day, number in dated.items():
        counts[_step(day, unit)] += number
    peak = max(counts.values())
    shown = steps if len(steps) <= _MOST_COLUMNS else sorted(counts)  # a date that is far off
    columns = [Bar(_label(s, unit), f"{counts[s]:,}", _percent(counts[s], peak)) for s in shown]
    return Activity(unit, columns, peak, undated)


def _step(day: date, unit: str) -> int:
    days = day.toordinal() - 1  # from a Monday
    months = day.year * 12 + day.month - 1
    return {"day": days, "week": days // 7, "month": months, "year": day.year}[unit]


def _label(step: int, unit: str) -> str:
    if unit == "year":
        return str(step)
    if unit == "month":
        return f"{step // 12}-{step % 12 + 1:02}"
    return (date.min + timedelta(days=step * (7 if unit == "week" else 1))).isoformat()
