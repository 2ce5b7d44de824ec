"""From a store's URL to the store."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote_to_bytes

from retention_assets.config import StoreConfig
from retention_assets.errors import ConfigError
from retention_assets.store.base import Store
from retention_assets.store.directory import DirectoryStore

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:")


def names_bucket(config: StoreConfig) -> bool:
    return config.url.reveal().lower().startswith("s3://")


def open_store(config: StoreConfig, client: S3Client | None = None) -> Store:
    """Touches neither network nor disk. No error quotes the URL, which may hold a secret."""
    url = config.url.reveal()
    if re.search(r"[\x00-\x1f]", url):
        raise ConfigError("store.url holds a line break or another control character. Remove it.")
    scheme, separator, rest = url.partition("://")
    if names_bucket(config):
        # Importing boto3 is slow, and a directory does not need it.
        from retention_assets.store.s3 import S3Store

        return S3Store(*_bucket_and_prefix(rest), config, client)
    if separator and scheme.lower() == "file":
        return DirectoryStore(_directory(rest))
    if separator or _SCHEME.match(url):
        raise ConfigError(
            "store.url must be s3://bucket/prefix, file:///directory or a path. "
            "The address of an S3-compatible server belongs in store.endpoint_url."
        )
    return DirectoryStore(Path(os.path.expanduser(url)).absolute())  # noqa: PTH111 (never raises)


def _bucket_and_prefix(location: str) -> tuple[str, str]:
    bucket, *folders = [name for name in location.split("/") if name] or [""]
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,255}", bucket):
        raise ConfigError(
            "store.url needs a bucket's name, and nothing else, after s3://. Give credentials as "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and a server as store.endpoint_url."
        )
    if bucket.endswith(("--x-s3", "--xa-s3")):
        raise ConfigError(
            "store.url names an AWS directory bucket (S3 Express One Zone). Those refuse the "
            "Content-MD5 header that protects each upload. Use a general purpose bucket."
        )
    if {".", ".."} & set(folders):
        raise ConfigError("store.url has . or .. in its prefix. Write the prefix out in full.")
    return bucket, "".join(f"{name}/" for name in folders)


def _directory(location: str) -> Path:
    path = unquote_to_bytes(location)
    if not location.startswith("/") or b"\0" in path:
        raise ConfigError(
            "store.url needs an absolute path after file://, as in file:///srv/archive. "
            "Write a relative path without file://."
        )
    return Path(os.fsdecode(path))
