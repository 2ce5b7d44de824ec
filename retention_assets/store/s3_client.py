"""A boto3 client that suits S3 and its imitations, and its errors in our terms."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, cast

import boto3
from botocore import exceptions as boto
from botocore.config import Config
from botocore.loaders import create_loader
from botocore.session import Session
from urllib3.exceptions import HTTPError

from retention_assets.config import StoreConfig
from retention_assets.errors import (
    ConfigError,
    ObjectCold,
    ObjectMissing,
    StoreError,
    StoreUnavailable,
)

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_ENDPOINT = re.compile(r"https?://([\w.-]+|\[[0-9a-f:.]+\])(?::(\d+))?(/[^\s@?#]*)?", re.IGNORECASE)

_CREDENTIALS = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
_WRONG_CREDENTIALS = f"the store does not accept these credentials. {_CREDENTIALS}"
_WRONG_REGION = "the bucket is in another region. Correct store.region."
_CAUSES = {
    "NoSuchBucket": "the bucket does not exist. Create it, or correct store.url.",
    "InvalidAccessKeyId": _WRONG_CREDENTIALS,
    "SignatureDoesNotMatch": _WRONG_CREDENTIALS,
    "InvalidToken": _WRONG_CREDENTIALS,
    "ExpiredToken": "the credentials have expired. Renew them.",
    "RequestTimeTooSkewed": "this machine's clock differs from the store's. Set it right.",
    "PermanentRedirect": _WRONG_REGION,
    "AuthorizationHeaderMalformed": _WRONG_REGION,
    "SecondLevelDomainForbidden": "the store wants the bucket in the host name. "
    "Set store.addressing_style to virtual.",
    "InvalidStorageClass": "the store has no such storage class. Correct store.storage_class.",
    "InvalidObjectState": "it is in cold storage, such as Glacier. "
    "Restore it there (aws s3api restore-object), and run again.",
}
_GRANTS = {
    "read": "s3:GetObject and s3:ListBucket, without which a missing object is denied too",
    "list": "s3:ListBucket",
    "write": "s3:PutObject",
    "abort": "s3:AbortMultipartUpload",
}
# NoSuchUpload: someone aborted the upload under us, and a new one may well succeed.
_PASSING = {
    "BadDigest",
    "ConditionalRequestConflict",
    "IncompleteBody",
    "InternalError",
    "NoSuchUpload",
    "OperationAborted",
    "RequestTimeout",
    "SlowDown",
}
_BROKEN_LINK = (boto.ConnectionError, boto.HTTPClientError, boto.IncompleteReadError, HTTPError)

_loader = cache(create_loader)


def make_client(config: StoreConfig, session: boto3.Session | None = None) -> S3Client:
    endpoint = config.endpoint_url.reveal() if config.endpoint_url else None
    if endpoint and not _is_endpoint(endpoint):
        raise ConfigError(
            "store.endpoint_url must look like https://host:port, with no credentials in it. "
            + _CREDENTIALS
        )
    if config.ca_bundle and not Path(config.ca_bundle).is_file():
        raise ConfigError(f"store.ca_bundle must name a PEM file; {config.ca_bundle} is no file.")
    settings = Config(
        signature_version="s3v4",
        # Every body carries a Content-MD5, so hashing it again for the signature only costs CPU.
        s3={"addressing_style": config.addressing_style, "payload_signing_enabled": False},
        # Several stores reject the CRC32 trailers that boto3 sends by default.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        connect_timeout=min(config.timeout, 10),
        read_timeout=config.timeout,
        retries={"mode": "standard", "total_max_attempts": 3},
        max_pool_connections=32,
        tcp_keepalive=True,
    )
    try:
        create = session.client if session else _new_session().create_client
        client = create(
            "s3",
            endpoint_url=endpoint,
            region_name=config.region,
            verify=config.ca_bundle,
            config=settings,
        )
        return cast("S3Client", client)
    except (boto.ProfileNotFound, boto.PartialCredentialsError, boto.InvalidRegionError) as error:
        raise ConfigError(f"{error}. Check store.region and the AWS_ variables.") from None
    except (boto.BotoCoreError, ValueError) as error:
        raise ConfigError(
            f"Cannot set up the S3 client ({type(error).__name__}). "
            "Check store.endpoint_url, the AWS_ variables and the files in ~/.aws."
        ) from None


def _new_session() -> Session:
    """It looks for credentials anew, but does not parse botocore's description of S3 again."""
    session = Session()
    session.register_component("data_loader", _loader(session.get_config_variable("data_path")))
    return session


def _is_endpoint(url: str) -> bool:
    parts = _ENDPOINT.fullmatch(url)
    return parts is not None and int(parts[2] or 0) <= 65535


def answer(error: boto.ClientError) -> tuple[int, str]:
    """The HTTP status and S3's code. The answer to a HEAD has no body, hence no real code."""
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    return status, error.response.get("Error", {}).get("Code") or str(status)


@contextmanager
def translated(action: str, url: str) -> Iterator[None]:
    """boto's own texts are left out, since they can quote request headers and proxy URLs."""
    try:
        yield
    except boto.ClientError as error:
        raise _rejection(error, action, url) from None
    except (boto.BotoCoreError, HTTPError) as error:
        raise _failure(error, f"Cannot {action} {url}:") from None


def _rejection(error: boto.ClientError, action: str, url: str) -> StoreError:
    status, code = answer(error)
    cannot = f"Cannot {action} {url}:"
    if code == "NoSuchKey" and action == "read":
        return ObjectMissing(f"There is no object {url}.")
    if code in _CAUSES:
        kind = ObjectCold if code == "InvalidObjectState" else StoreError
        return kind(f"{cannot} {_CAUSES[code]}")
    if code in _PASSING or status in (408, 429) or (status >= 500 and status != 501):
        return StoreUnavailable(f"{cannot} the store answered {status} {code}. Run again later.")
    said = f"{status} {code}: {error.response.get('Error', {}).get('Message') or ''}"[:300]
    if status in (401, 403):
        return StoreError(
            f"{cannot} access is denied ({said}). Check the credentials; grant {_GRANTS[action]}."
        )
    return StoreError(f"{cannot} the store answered ({said}). Check the store settings.")


def _failure(error: Exception, cannot: str) -> StoreError:
    kind = type(error).__name__
    if isinstance(error, boto.NoCredentialsError):
        return StoreError(f"{cannot} there are no credentials. {_CREDENTIALS}")
    if isinstance(error, boto.SSLError):
        if re.search("CERTIFICATE|X509|PEM", str(error)):
            return StoreError(
                f"{cannot} the store's certificate is not trusted. Set store.ca_bundle to its "
                "authority's PEM file, and check the certificate's host name and dates."
            )
        if re.search("WRONG_VERSION_NUMBER|RECORD_LAYER_FAILURE", str(error)):
            return StoreError(f"{cannot} the store does not speak TLS. Check store.endpoint_url.")
    if isinstance(error, boto.ReadTimeoutError):
        return StoreUnavailable(
            f"{cannot} the store did not answer in time. Check it, or raise store.timeout."
        )
    if isinstance(error, _BROKEN_LINK):
        return StoreUnavailable(
            f"{cannot} the store is unreachable, or the connection broke ({kind}). "
            "Check that it is running, and that store.endpoint_url is right."
        )
    return StoreError(f"{cannot} {kind}. Check the credentials and the settings under store.")
