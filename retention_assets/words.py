"""Wording that many messages share."""


def count(number: int, noun: str, plural: str | None = None) -> str:
    """Such as "1 row" and "2,000 rows". Give `plural` for a phrase, such as "rows are"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def printable(text: str) -> str:
    """Spells out control characters, so that text cannot start a line or drive a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
