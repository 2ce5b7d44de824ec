"""Whether a lifecycle rule of the bucket would remove a file sooner than the settings allow."""

from datetime import date, datetime, timedelta

from retention_assets.config import StoreConfig
from retention_assets.store.base import Store


def expires_too_soon(
    store: Store, config: StoreConfig, key: str, written_at: datetime
) -> str | None:
    """What is wrong and, in the last sentence, what to do."""
    if config.accept_expiry and config.expire_after is None:
        return None
    expiry = store.expiry(key)
    if expiry is None:
        return None
    found = f"A lifecycle rule of the bucket will delete {key} on {expiry}"
    try:
        day = date.fromisoformat(expiry)
    except ValueError:  # this store does not say when
        cure = "Check the bucket's rules yourself, and set store.accept_expiry."
        return None if config.accept_expiry else f"{found}. {cure}"
    if config.expire_after is None:
        return f"{found}. Remove the rule, or set store.expire_after to its age, as in 2555d."
    allowed = (written_at + timedelta(seconds=config.expire_after)).date()
    if day < allowed:
        cure = "Lengthen the rule, or shorten store.expire_after."
        return f"{found}, and store.expire_after keeps it until {allowed}. {cure}"
    return None
