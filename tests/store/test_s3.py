"""The S3 store's settings, and what it says when something is wrong."""

import threading
import traceback
from dataclasses import replace

import pytest

from retention_assets.config import StoreConfig
from retention_assets.demo.processes import LOOPBACK, free_port
from retention_assets.errors import ConfigError, ObjectMissing, StoreError, StoreUnavailable
from retention_assets.store.probe import probe
from tests.store import quirks
from tests.store.conftest import LARGE, SMALL, content, either_size, s3_store, unfinished
from tests.support.s3_proxy import error, s3_proxy, truncated, without_header

OPERATIONS = [
    lambda store: store.write("p/a", [SMALL]),
    lambda store: content(store, "p/a"),
    lambda store: store.expiry("p/a"),
    lambda store: store.keys("p/"),
]


def everything_fails(store, kind, message):
    for operation in OPERATIONS:
        with pytest.raises(kind, match=message) as caught:
            operation(store)
        assert caught.type is kind
        assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.fixture
def minio(s3):
    if s3.kind != "minio":
        pytest.skip("needs MinIO")


def test_a_missing_bucket_is_not_a_missing_object(s3):
    everything_fails(s3_store("absent", s3.endpoint_url), StoreError, "bucket does not exist")


@pytest.mark.parametrize("name", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_wrong_credentials(minio, store, monkeypatch, name):
    monkeypatch.setenv(name, "hunter2")
    everything_fails(store, StoreError, "does not accept these credentials. Set AWS_ACCESS_KEY_ID")


def test_no_credentials(store, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    everything_fails(store, StoreError, "no credentials. Set AWS_ACCESS_KEY_ID")


def test_an_unknown_profile(store, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "nobody")
    with pytest.raises(ConfigError, match="nobody"):
        store.keys("p/")


def test_an_unreachable_endpoint():
    store = s3_store("bucket", f"http://{LOOPBACK}:{free_port()}")
    everything_fails(store, StoreUnavailable, r"unreachable.*store\.endpoint_url")


def test_an_untrusted_certificate(s3, bucket, certificate):
    with s3_proxy(s3, certificate[0]) as proxy:
        everything_fails(s3_store(bucket, proxy.endpoint_url), StoreError, r"store\.ca_bundle")
        assert proxy.requests == []


def test_https_to_a_plain_server(minio, s3, bucket):
    with pytest.raises(StoreError, match="does not speak TLS"):
        s3_store(bucket, s3.endpoint_url.replace("http", "https")).keys("p/")


def test_a_silent_store(proxy, bucket):
    over = threading.Event()
    proxy.play(lambda request, forward: over.wait(30) and None)
    with pytest.raises(StoreUnavailable, match=r"store\.timeout"):
        s3_store(bucket, proxy.endpoint_url, timeout="50ms").keys("p/")
    over.set()


def test_a_failing_store_is_asked_three_times(store, proxy):
    proxy.play(error(502, "BadGateway"))
    with pytest.raises(StoreUnavailable, match="502"):
        store.keys("p/")
    assert len(proxy.requests) == 3


def test_a_store_that_wants_virtual_hosts(store, proxy):
    proxy.play(quirks.wants_virtual_hosts)
    everything_fails(store, StoreError, r"store\.addressing_style")


@either_size
def test_a_download_cut_short_is_a_passing_fault(store, proxy, data):
    store.write("p/a", [data])
    proxy.play(truncated, on="GetObject", times=1)
    with pytest.raises(StoreUnavailable, match="connection broke"):
        content(store, "p/a")
    assert content(store, "p/a") == data


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (quirks.hides_missing_keys, "s3:ListBucket"),
        (error(403, "InvalidObjectState"), "Glacier. Restore it"),
    ],
)
def test_an_unreadable_object_is_not_called_missing(store, proxy, act, message):
    proxy.play(act, on="GetObject")
    with pytest.raises(StoreError, match=message) as caught:
        content(store, "p/a")
    assert not isinstance(caught.value, ObjectMissing | StoreUnavailable)


@pytest.mark.parametrize("act", [error(403, "AccessDenied"), error(501, "NotImplemented")])
def test_a_store_that_cannot_list_uploads_does_not_fail_the_run(store, proxy, act):
    proxy.play(act, on="ListMultipartUploads")
    store.discard_unfinished("p/")
    assert [request.operation for request in proxy.requests] == ["ListMultipartUploads"]


def test_uploads_in_another_bucket_are_left_alone(s3, store):
    other = s3_store(f"{store.bucket}-other", s3.endpoint_url)
    other.client.create_bucket(Bucket=other.bucket)
    other.client.create_multipart_upload(Bucket=other.bucket, Key="p/half")
    store.discard_unfinished("p/")
    assert unfinished(other) == ["p/"]


def test_folder_markers_are_not_objects(store):
    store.client.put_object(Bucket=store.bucket, Key="p/folder/")
    assert store.keys("p/") == []


def test_encryption_class_and_region_reach_the_store(proxy, bucket):
    wanted = {
        "x-amz-server-side-encryption": "aws:kms",
        "x-amz-server-side-encryption-aws-kms-key-id": "alias/archive",
        "x-amz-storage-class": "STANDARD_IA",
    }
    for name in wanted:  # our server has neither a key service nor this class
        proxy.play(without_header(name))
    settings = {"kms_key_id": "alias/archive", "storage_class": "STANDARD_IA", "region": "eu-x-1"}
    store = s3_store(bucket, proxy.endpoint_url, **settings)
    store.write("p/small", [SMALL])
    store.write("p/large", [LARGE])
    (put,), (begin,) = proxy.seen("PutObject"), proxy.seen("CreateMultipartUpload")
    for request in (put, begin):
        assert wanted.items() <= request.headers.items()
        assert "/eu-x-1/s3/" in request.headers["authorization"]
        assert "content-encoding" not in request.headers


def test_encryption_that_the_store_lacks_is_never_dropped(minio, proxy, bucket):
    store = s3_store(bucket, proxy.endpoint_url, server_side_encryption="AES256")
    with pytest.raises(StoreError, match="KMS is not configured"):
        store.write("p/a", [SMALL])
    assert store.keys("p/") == []


def test_a_real_lifecycle_rule_shows_as_an_expiry(minio, store):
    rule = {
        "ID": "tidy",
        "Status": "Enabled",
        "Filter": {"Prefix": "p/"},
        "Expiration": {"Date": "2099-03-04T00:00:00Z"},
    }
    store.client.put_bucket_lifecycle_configuration(
        Bucket=store.bucket, LifecycleConfiguration={"Rules": [rule]}
    )
    store.write("p/a", [SMALL])
    store.write("q/a", [SMALL])
    assert (store.expiry("p/a"), store.expiry("q/a")) == ("2099-03-04", None)
    (failed,) = (found for found in probe(store) if not found.ok)
    assert "2099-03-04" in failed.detail
    assert "store.expire_after" in failed.fix
    for settings in ({"accept_expiry": True}, {"expire_after": "2555d"}):
        assert all(found.ok for found in probe(store, StoreConfig(**settings)))
    (failed,) = (
        found for found in probe(store, StoreConfig(expire_after="36500d")) if not found.ok
    )
    assert "Lengthen the rule" in failed.fix


@pytest.mark.parametrize(
    ("header", "day"),
    [
        ('expiry-date="soon", rule-id="a"', "soon"),
        ("NotImplemented", "an unknown date, if there is such a rule"),
    ],
)
def test_an_odd_date_still_counts_as_an_expiry(store, proxy, header, day):
    def expiring(request, forward):
        reply = forward(request)
        return replace(reply, headers=reply.headers | {"X-AMZ-Expiration": header})

    store.write("p/a", [SMALL])
    proxy.play(expiring)
    assert store.expiry("p/a") == day


def test_the_expiry_of_an_object_that_was_just_read_takes_no_request(store, proxy):
    def expiring(request, forward):
        reply = forward(request)
        return replace(reply, headers=reply.headers | {"X-AMZ-Expiration": 'expiry-date="soon"'})

    store.write("p/a", [SMALL])
    store.write("p/b", [SMALL])
    proxy.play(expiring)
    content(store, "p/a")
    before = len(proxy.requests)
    assert (store.expiry("p/a"), len(proxy.requests)) == ("soon", before)
    store.expiry("p/b")
    assert len(proxy.requests) == before + 1


@pytest.mark.parametrize(
    ("acts", "outcome"),
    [
        ([], "honoured"),
        ([quirks.ignores_condition], "ignored"),
        ([quirks.refuses_condition], "refused"),
    ],
)
def test_the_probe_finds_what_if_none_match_does(store, proxy, acts, outcome):
    for act in acts:
        proxy.play(act)
    details = {found.name: found.detail for found in probe(store)}
    assert details["If-None-Match"].split(";")[0] == outcome


@pytest.mark.parametrize(
    ("operation", "name", "grant"),
    [
        ("ListObjectsV2", "list", "s3:ListBucket"),
        ("PutObject", "write", "s3:PutObject"),
        ("GetObject", "read back", "s3:GetObject"),
        ("AbortMultipartUpload", "multipart", "s3:AbortMultipartUpload"),
    ],
)
def test_the_probe_names_a_right_that_was_lost(store, proxy, operation, name, grant):
    probe(store)
    proxy.play(error(403, "AccessDenied"), on=operation)
    (failed,) = (found for found in probe(store) if not found.ok)
    assert failed.name == name
    assert grant in failed.fix
