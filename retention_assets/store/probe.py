"""What a store really supports, found by trying it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from retention_assets.config import StoreConfig
from retention_assets.errors import StoreError
from retention_assets.store.base import Store
from retention_assets.store.expiry import expires_too_soon

if TYPE_CHECKING:
    from retention_assets.store.s3 import S3Store

_CONTENT = b"retention doctor wrote this to test the store. It is safe to remove.\n"
_DEFAULTS = StoreConfig()


@dataclass(frozen=True)
class Capability:
    """`ok` is false if a run would fail. If it is true, a `fix` is only advice."""

    name: str
    ok: bool
    detail: str
    fix: str = ""


class _Enough(Exception):
    """Ends a trial write before it publishes anything."""


def probe(store: Store, config: StoreConfig = _DEFAULTS) -> list[Capability]:
    """Leaves one small object, always under the same key, since nothing may delete it."""
    folder = f"{store.prefix}_doctor/"
    key = f"{folder}probe"
    s3 = cast("S3Store", store) if store.url.startswith("s3://") else None
    found: list[Capability] = []

    def attempt(name: str, check: Callable[[], object], detail: str = "") -> bool:
        try:
            outcome = check()
        except StoreError as error:
            # A store's message gives the cause, and then the fix in its last sentence.
            cause, stop, fix = str(error).rpartition(". ")
            found.append(Capability(name, False, f"{cause}." if stop else fix, fix if stop else ""))
        else:
            found.append(Capability(name, True, detail or str(outcome)))
        return found[-1].ok

    if not attempt("list", lambda: store.keys(folder), store.url):
        return found
    if not attempt("write", lambda: _write(store, s3, folder, key), key):
        return found
    readable = attempt("read back", lambda: _read_back(store, key), "the same bytes")
    if s3:
        attempt("multipart", lambda: _multipart(s3, key), "began, sent a part and aborted")
        attempt("If-None-Match", lambda: _condition(s3, key))
        if readable:
            attempt("lifecycle expiry", lambda: _expiry(s3, key, config))
        with suppress(StoreError):  # the checks above report a store that fails
            found.append(_versioning(s3, key))
    return found


def _versioning(store: S3Store, key: str) -> Capability:
    if store.keeps_versions(key):
        return Capability("versioning", True, "on")
    return Capability(
        "versioning",
        True,
        "The bucket shows no versioning, so an archive that is deleted or overwritten by mistake "
        "cannot be recovered.",
        "Turn versioning on, or replicate the bucket.",
    )


def _write(store: Store, s3: S3Store | None, folder: str, key: str) -> None:
    if key not in store.keys(folder):
        store.write(key, [_CONTENT])
    # The object may be from a time when we had more rights, so it proves nothing by itself.
    elif s3:
        s3.upload(key).repeat(_CONTENT)
    else:
        with suppress(_Enough):
            store.write(key, _never_finished())


def _never_finished() -> Iterator[bytes]:
    yield _CONTENT
    raise _Enough


def _read_back(store: Store, key: str) -> None:
    if b"".join(store.read(key)) != _CONTENT:
        raise StoreError(
            f"{key} does not hold the bytes that were written. "
            "Remove it and try again; if that does not help, something alters stored objects."
        )


def _multipart(store: S3Store, key: str) -> None:
    upload = store.upload(key)
    with upload.aborted_on_error() as upload_id:
        upload.send_part(upload_id, 1, _CONTENT)
    upload.abort(upload_id)


def _condition(store: S3Store, key: str) -> str:
    outcome = store.upload(key).repeat(_CONTENT)
    if outcome == "honoured":
        return outcome
    return f"{outcome}; harmless, as each key is unique and is looked up before it is written"


def _expiry(store: S3Store, key: str, config: StoreConfig) -> str:
    if problem := expires_too_soon(store, config, key, store.written_at(key)):
        raise StoreError(problem)
    day = store.expiry(key)
    return (
        f"A lifecycle rule deletes {key} on {day}, as allowed" if day else f"no rule deletes {key}"
    )
