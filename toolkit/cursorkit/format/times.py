"""Reads stored times. What can't be read stays unknown."""

from datetime import UTC, datetime, timedelta

from cursorkit.text.jsontext import Json, dig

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
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Smaller numbers are durations or placeholders: Cursor stores both in time-like members.
_EARLIEST_SECONDS = 946_684_800
_LATEST_SECONDS = 32_503_680_000


def parse_time(value: Json) -> datetime | None:
    """UTC, from ISO text or from epoch seconds or milliseconds."""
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
    """The first readable time among dotted member names, and which one it was."""
    for member in members:
        stored = dig(value, *member.split("."))
        if stored is not None and (time := parse_time(stored)):
            return time, member
    return None, None


def epoch_ms(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(milliseconds=1)
