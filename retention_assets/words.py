"""Wording that many messages share."""

from datetime import timedelta


def count(number: int, noun: str, plural: str | None = None) -> str:
    """Such as "1 row" and "2,000 rows". Give `plural` for a phrase, such as "rows are"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def size(count_of_bytes: float) -> str:
    """Such as "512 bytes" and "1.2 MB"."""
    if count_of_bytes < 1000:
        return count(int(count_of_bytes), "byte")
    for unit in ("kB", "MB", "GB"):
        count_of_bytes /= 1000
        if count_of_bytes < 999.95:
            return f"{count_of_bytes:.1f} {unit}"
    return f"{count_of_bytes / 1000:,.1f} TB"


def duration(seconds: float) -> str:
    """Such as "0.4 s", "12 min" and "3 h 5 min"."""
    if seconds < 90:
        return f"{seconds:.{int(seconds < 10)}f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def and_others(names: list[str], noun: str) -> str:
    """Such as "log_1 and 2 other partitions"."""
    return names[0] + (f" and {count(len(names) - 1, f'other {noun}')}" if names[1:] else "")


def printable(text: str) -> str:
    """Spells out control characters, so that text cannot start a line or drive a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def printable_lines(text: str) -> str:
    """As `printable`, for a message that may have several lines."""
    return "\n".join(map(printable, text.split("\n")))


def length_of(age: timedelta) -> str:
    """Such as "2 d 14 h". For settings and ages, and not rounded as `duration` is."""
    hours, minutes = divmod(age.seconds // 60, 60)
    parts = ((age.days, "d"), (hours, "h"), (minutes, "min"))
    return " ".join(f"{number} {unit}" for number, unit in parts if number) or f"{age.seconds} s"
