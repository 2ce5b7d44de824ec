"""Writing one S3 object from a stream, in bounded memory, without replacing another."""

import base64
import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from botocore.exceptions import ClientError

from retention_assets.errors import StoreError
from retention_assets.store.s3_client import answer, translated

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_s3.type_defs import CompletedPartTypeDef

# R2 wants equal parts, so they cannot grow with the object. This size allows 156 GiB.
PART_SIZE = 16 << 20
MAX_PARTS = 10_000
_IN_FLIGHT = 3


def equal_parts(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    """Parts of `size` bytes and then a shorter, perhaps empty, one. Copies each byte once."""
    pieces: list[memoryview] = []
    room = size
    for chunk in chunks:
        rest = memoryview(chunk)
        while len(rest) >= room:
            yield b"".join([*pieces, rest[:room]])
            pieces, rest, room = [], rest[room:], size
        pieces.append(rest)
        room -= len(rest)
    yield b"".join(pieces)


def content_md5(body: bytes) -> str:
    return base64.b64encode(hashlib.md5(body, usedforsecurity=False).digest()).decode()


class Upload:
    """One attempt to write one key. `options` are boto's for encryption and storage class."""

    def __init__(
        self, client: S3Client, bucket: str, key: str, options: dict[str, str], part_size: int
    ) -> None:
        self._client = client
        self._target: dict[str, Any] = {"Bucket": bucket, "Key": key}
        self._new_object: dict[str, Any] = self._target | options
        self._url = f"s3://{bucket}/{key}"
        self._part_size = part_size
        self._sent: dict[int, str] = {}

    def send(self, chunks: Iterable[bytes], *, replace: bool = False, unique: bool = False) -> None:
        """`replace` is for the Parquet copy. No `Store` method passes it."""
        publish = self._publish_over if replace else partial(self._publish, unique)
        parts = equal_parts(chunks, self._part_size)
        part = next(parts)
        if len(part) < self._part_size:
            publish(partial(self._put, part))
            return
        with self.aborted_on_error() as upload_id:
            done: list[CompletedPartTypeDef] = []
            flying: deque[Future[CompletedPartTypeDef]] = deque()
            with ThreadPoolExecutor(_IN_FLIGHT, thread_name_prefix="upload") as pool:
                while part:
                    number = len(done) + len(flying) + 1
                    flying.append(pool.submit(self.send_part, upload_id, number, part))
                    del part
                    while flying and (len(flying) == _IN_FLIGHT or flying[0].done()):
                        done.append(flying.popleft().result())
                    part = next(parts, b"")
                done.extend(future.result() for future in flying)
            publish(
                partial(
                    self._client.complete_multipart_upload,
                    **self._target,
                    UploadId=upload_id,
                    MultipartUpload={"Parts": done},
                )
            )

    def repeat(self, body: bytes) -> Literal["honoured", "ignored", "refused"]:
        """Send the probe's own bytes to its key again, to see what If-None-Match does here."""
        with translated("write", self._url):
            try:
                return "ignored" if _unless_present(partial(self._put, body)) else "refused"
            except ClientError as error:
                if answer(error)[0] != 412:
                    raise
                return "honoured"

    @contextmanager
    def aborted_on_error(self) -> Iterator[str]:
        """Begin a multipart upload, and give its id."""
        with translated("write", self._url):
            upload_id = self._client.create_multipart_upload(**self._new_object)["UploadId"]
        try:
            yield upload_id
        except BaseException:
            with suppress(StoreError):
                self.abort(upload_id)
            raise

    def send_part(self, upload_id: str, number: int, body: bytes) -> CompletedPartTypeDef:
        if number > MAX_PARTS:
            raise StoreError(
                f"Cannot write {self._url}: it is over {MAX_PARTS * self._part_size >> 30} GiB, "
                "the most that one object holds. Split the source in several with `where`."
            )
        md5 = self._sent[number] = content_md5(body)
        with translated("write", self._url):
            reply = self._client.upload_part(
                **self._target, UploadId=upload_id, PartNumber=number, Body=body, ContentMD5=md5
            )
        return {"PartNumber": number, "ETag": reply["ETag"]}

    def abort(self, upload_id: str) -> None:
        with translated("abort", self._url):
            self._client.abort_multipart_upload(**self._target, UploadId=upload_id)

    def _put(self, body: bytes, **condition: Any) -> None:
        md5 = self._sent[1] = content_md5(body)
        self._client.put_object(**self._new_object, Body=body, ContentMD5=md5, **condition)

    def _publish_over(self, request: Callable[..., object]) -> None:
        with translated("write", self._url):
            request()

    def _publish(self, unique: bool, request: Callable[..., object]) -> None:
        taken = StoreError(f"{self._url} exists already, and is never replaced.")
        with translated("write", self._url):
            # Some stores ignore If-None-Match and give no sign of it, so look first.
            if not unique and self._exists():
                raise taken
            try:
                _unless_present(request)
            except ClientError as error:
                status, code = answer(error)
                if status != 412 and code != "NoSuchUpload":
                    raise
                # So answers a store when boto repeats a request whose reply was lost.
                if not self._exists():
                    raise
                if not self._holds_what_we_sent():
                    raise taken from None

    def _exists(self) -> bool:
        try:
            self._client.head_object(**self._target)
        except ClientError as error:
            # 403 is a missing key without ListBucket. Any other cause, the write names better.
            if answer(error)[0] in (400, 401, 403, 404):
                return False
            raise
        return True

    def _holds_what_we_sent(self) -> bool:
        """By the bytes, because an ETag is no MD5 under multipart or KMS."""
        with closing(self._client.get_object(**self._target)["Body"]) as body:
            parts = equal_parts(body.iter_chunks(1 << 20), self._part_size)
            found = [content_md5(part) for part in parts if part] or [content_md5(b"")]
        return dict(enumerate(found, 1)) == self._sent


def _unless_present(request: Callable[..., object]) -> bool:
    """Send it with If-None-Match, or without where that is refused. Says if it was accepted."""
    try:
        request(IfNoneMatch="*")
    except ClientError as error:
        status, code = answer(error)
        if status != 501 and code != "NotImplemented":
            raise
        request()
        return False
    return True
