"""Conversion between timestamps and the text that users type and read."""

from datetime import UTC, datetime

from graphcf.errors import ConfigError

SECONDS_PER_DAY = 86_400.0


def parse_cutoff(name: str, text: str | None, has_dates: bool) -> float | None:
    """Return the setting `dataset.<name>` as a timestamp.

    Args:
        text: An ISO date or time, in UTC unless it has an offset; or Unix seconds. If `has_dates`
            is false, a number in the unit of the time column.
    """
    if text is None:
        return None
    try:
        if not has_dates or (
            text.replace(".", "", 1).isdigit() and 8 < len(text.split(".")[0]) < 11
        ):
            return float(text)
        moment = datetime.fromisoformat(text)
    except ValueError:
        expected = (
            "an ISO date such as 2024-01-31" if has_dates else "a number like the time column's"
        )
        raise ConfigError(f"dataset.{name}={text}: expected {expected}.") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def format_timestamp(timestamp: float, has_dates: bool) -> str:
    """Return `timestamp` as an ISO time in UTC if `has_dates`, else as a number."""
    if not has_dates:
        return f"{timestamp:.15g}"
    return f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%dT%H:%M:%S}".removesuffix("T00:00:00")
