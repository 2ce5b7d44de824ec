"""A store in an S3 bucket, or in an imitation of one."""

import logging
import re
import threading
import time
from collections import deque
from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from math import inf
from typing import TYPE_CHECKING

from botocore.exceptions import ClientError

from retention_assets.config import StoreConfig
from retention_assets.errors import ConfigError, StoreError, StoreUnavailable
from retention_assets.store.base import Store
from retention_assets.store.s3_client import answer, make_client, translated
from retention_assets.store.upload import PART_SIZE, Upload

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

log = logging.getLogger(__name__)

_COLD_CLASSES = {"GLACIER", "DEEP_ARCHIVE"}
_READS_REMEMBERED = 4
_SECONDS_A_LISTING_SERVES = 0.4
"""Many small days share one. A step that is tried again has paused for longer, and lists anew."""


class S3Store(Store):
    def __init__(
        self, bucket: str, prefix: str, config: StoreConfig, client: S3Client | None = None
    ) -> None:
        self.bucket = bucket
        self.prefix = prefix
        self.url = self._url(prefix).rstrip("/")
        self.part_size = PART_SIZE
        self._config = config
        self._options = _object_options(config)
        self._client = client
        self._lock = threading.Lock()
        self._expirations: deque[tuple[str, str | None]] = deque(maxlen=_READS_REMEMBERED)
        self._unfinished: list[tuple[str, str]] = []
        self._listed_at = -inf

    @property
    def client(self) -> S3Client:
        """Made on first use, because looking for credentials may take the network."""
        with self._lock:
            if self._client is None:
                self._client = make_client(self._config)
            return self._client

    def upload(self, key: str) -> Upload:
        return Upload(self.client, self.bucket, key, self._options, self.part_size)

    def write(self, key: str, chunks: Iterable[bytes], *, unique: bool = False) -> None:
        self.upload(key).send(chunks, unique=unique)

    def read(self, key: str) -> Generator[bytes]:
        with translated("read", self._url(key)):
            reply = self.client.get_object(Bucket=self.bucket, Key=key)
            with closing(reply["Body"]) as body:
                yield from body.iter_chunks(1 << 20)
        self._expirations.append((key, reply.get("Expiration")))

    def read_range(self, key: str, start: int, length: int) -> bytes:
        if not length:
            return b""  # HTTP has no empty range
        with translated("read", self._url(key)):
            try:
                reply = self.client.get_object(
                    Bucket=self.bucket, Key=key, Range=f"bytes={start}-{start + length - 1}"
                )
            except ClientError as error:
                if answer(error)[0] == 416:  # the object ends before `start`
                    return b""
                raise
            with closing(reply["Body"]) as body:
                if "ContentRange" in reply:
                    return body.read()
                # HTTP lets a gateway ignore Range and send the whole object.
                while start and (skipped := body.read(min(start, 1 << 20))):
                    start -= len(skipped)
                return body.read(length)

    def expiry(self, key: str) -> str | None:
        """A purge asks about the files that its gate has just read, and those replies have said."""
        read = dict(self._expirations.copy())
        header = read[key] if key in read else self._expiration(key)
        found = re.search(r'expiry-date="([^"]+)"', header or "")
        if not found:
            # Some stores answer "NotImplemented", whether they have a rule or not.
            return "an unknown date, if there is such a rule" if header else None
        try:
            return parsedate_to_datetime(found[1]).date().isoformat()
        except ValueError:
            return found[1]

    def _expiration(self, key: str) -> str | None:
        with translated("read", self._url(key)):
            try:
                return self.client.head_object(Bucket=self.bucket, Key=key).get("Expiration")
            except ClientError:
                # A failed HEAD cannot tell a missing key from a missing bucket. A GET can.
                reply = self.client.get_object(Bucket=self.bucket, Key=key)
                reply["Body"].close()
                return reply.get("Expiration")

    def written_at(self, key: str) -> datetime:
        with translated("read", self._url(key)):
            return self.client.head_object(Bucket=self.bucket, Key=key)["LastModified"]

    def keeps_versions(self, key: str) -> bool:
        """Without s3:GetBucketVersioning, this goes by whether the object `key` has a version."""
        with translated("read", self._url(key)):
            try:
                return (
                    self.client.get_bucket_versioning(Bucket=self.bucket).get("Status") == "Enabled"
                )
            except ClientError:
                head = self.client.head_object(Bucket=self.bucket, Key=key)
                return head.get("VersionId", "null") != "null"

    def sizes(self, prefix: str) -> dict[str, int]:
        with translated("list", self._url(prefix)):
            pages = self.client.get_paginator("list_objects_v2").paginate(
                Bucket=self.bucket, Prefix=prefix
            )
            items = [item for page in pages for item in page.get("Contents", [])]
        # Consoles and gateways add an empty object for each folder.
        return {item["Key"]: item["Size"] for item in items if not item["Key"].endswith("/")}

    def discard_unfinished(self, prefix: str) -> None:
        if time.monotonic() - self._listed_at > _SECONDS_A_LISTING_SERVES:
            self._unfinished, self._listed_at = self._list_unfinished(prefix), time.monotonic()
        for key, upload_id in self._unfinished:
            if key.startswith(prefix):
                # It may have ended meanwhile or, on MinIO, be another bucket's and so not found.
                with suppress(StoreError):
                    self.upload(key).abort(upload_id)

    def _list_unfinished(self, prefix: str) -> list[tuple[str, str]]:
        try:
            with translated("list", self._url(prefix)):
                # MinIO takes Prefix for one whole key, so we list the bucket's and pick ours.
                pages = self.client.get_paginator("list_multipart_uploads").paginate(
                    Bucket=self.bucket
                )
                uploads = (upload for page in pages for upload in page.get("Uploads", []))
                return [(upload["Key"], upload["UploadId"]) for upload in uploads]
        except StoreUnavailable:
            raise
        except StoreError:
            log.info("Cannot list the unfinished uploads in %s, so any there stay.", self.url)
            return []

    def _url(self, key: str) -> str:
        return f"s3://{self.bucket}/{key}"


def _object_options(config: StoreConfig) -> dict[str, str]:
    if (config.storage_class or "").upper() in _COLD_CLASSES:
        raise ConfigError(
            f"store.storage_class {config.storage_class} cannot be read back at once, so no copy "
            "could be proved. Use STANDARD_IA or GLACIER_IR, or a lifecycle rule that moves it."
        )
    encryption = config.server_side_encryption or ("aws:kms" if config.kms_key_id else None)
    if config.kms_key_id and encryption == "AES256":
        raise ConfigError("store.kms_key_id needs store.server_side_encryption: aws:kms.")
    options = {
        "ServerSideEncryption": encryption,
        "SSEKMSKeyId": config.kms_key_id,
        "StorageClass": config.storage_class,
    }
    return {name: value for name, value in options.items() if value}
