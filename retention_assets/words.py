"""Wording that many messages share."""


def count(number: int, noun: str, plural: str | None = None) -> str:
    """Such as "1 row" and "2,000 rows". Give `plural` for a phrase, such as "rows are"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
