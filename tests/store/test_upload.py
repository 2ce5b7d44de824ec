"""Writing to S3 while requests fail, replies get lost and others write too."""

import threading
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retention_assets.errors import StoreError, StoreUnavailable
from retention_assets.store.upload import MAX_PARTS, equal_parts
from tests.store import quirks
from tests.store.conftest import LARGE, PART, SMALL, chunked, content, either_size, unfinished
from tests.support.s3_proxy import error, lost_reply


def publishing(data):
    return "PutObject" if len(data) < PART else "CompleteMultipartUpload"


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.binary(max_size=20)), st.integers(1, 9))
def test_parts_are_equal_whatever_the_chunks(chunks, size):
    *full, last = equal_parts(chunks, size)
    assert b"".join([*full, last]) == b"".join(chunks)
    assert all(len(part) == size for part in full)
    assert len(last) < size


@either_size
@pytest.mark.parametrize(
    "acts", [[], [quirks.ignores_condition], [quirks.hides_missing_keys]], ids=["s3", "gcs", "403"]
)
def test_a_lost_reply_to_our_own_write_is_success(store, proxy, data, acts):
    proxy.play(lost_reply, on=publishing(data), times=1)
    for act in acts:
        proxy.play(act)
    store.write("p/a", chunked(data))
    assert len(proxy.seen(publishing(data))) == 2
    assert content(store, "p/a") == data


@either_size
def test_a_rival_who_writes_at_the_last_moment_is_not_taken_for_us(s3, store, proxy, data):
    theirs = data[:-1] + b"!"

    def rival(request, forward):
        s3.client().put_object(Bucket=store.bucket, Key="p/a", Body=theirs)
        return forward(request)

    proxy.play(rival, on=publishing(data), times=1)
    with pytest.raises(StoreError, match="never replaced"):
        store.write("p/a", chunked(data))
    assert content(store, "p/a") == theirs
    assert unfinished(store) == []


def test_a_unique_key_takes_one_request_which_still_replaces_nothing(store, proxy):
    store.write("p/a", [b"first"], unique=True)
    assert [request.operation for request in proxy.requests] == ["PutObject"]
    with pytest.raises(StoreError, match="never replaced"):
        store.write("p/a", [b"second"], unique=True)
    assert content(store, "p/a") == b"first"


def test_an_upload_that_vanished_is_not_taken_for_finished(store, proxy):
    proxy.play(error(404, "NoSuchUpload"), on="CompleteMultipartUpload")
    with pytest.raises(StoreUnavailable, match="NoSuchUpload"):
        store.write("p/a", [LARGE])
    assert store.keys("p/") == []


def test_an_error_inside_a_200_is_an_error(store, proxy):
    proxy.play(error(200, "InternalError"), on="CompleteMultipartUpload")
    with pytest.raises(StoreUnavailable):
        store.write("p/a", [LARGE])
    assert (store.keys("p/"), unfinished(store)) == ([], [])


def test_a_brief_fault_costs_one_part_only(store, proxy):
    proxy.play(error(500, "InternalError"), on="UploadPart", times=1)
    store.write("p/a", chunked(LARGE))
    assert len(proxy.seen("UploadPart")) == 4
    assert content(store, "p/a") == LARGE


def test_a_failed_abort_does_not_hide_the_first_error(store, proxy):
    proxy.play(error(500, "InternalError"), on="UploadPart")
    proxy.play(error(403, "AccessDenied"), on="AbortMultipartUpload")
    with pytest.raises(StoreUnavailable, match="InternalError"):
        store.write("p/a", [LARGE])
    assert (store.keys("p/"), unfinished(store)) == ([], ["p/"])
    proxy.heal()
    store.discard_unfinished("p/")
    assert unfinished(store) == []


def test_an_interrupt_aborts_the_upload(store):
    def chunks():
        yield LARGE
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        store.write("p/a", chunks())
    assert (store.keys("p/"), unfinished(store)) == ([], [])


def test_bytes_damaged_on_the_way_are_not_stored(s3, store, proxy):
    if s3.kind == "moto":
        pytest.skip("moto does not check Content-MD5")
    proxy.play(lambda request, forward: forward(replace(request, body=SMALL.upper())), "PutObject")
    with pytest.raises(StoreUnavailable, match="BadDigest"):
        store.write("p/a", [SMALL])
    assert store.keys("p/") == []


def test_three_parts_fly_at_once_and_then_the_producer_waits(store, proxy):
    produced, ahead = [], []
    together = threading.Barrier(3, lambda: ahead.append(len(produced)), timeout=30)

    def held(request, forward):
        together.wait()
        return forward(request)

    def chunks():
        for number in range(5):
            produced.append(number)
            yield bytes([number]) * PART

    proxy.play(held, on="UploadPart", times=3)
    store.write("p/a", chunks())
    assert ahead == [3]
    assert content(store, "p/a") == b"".join(bytes([number]) * PART for number in range(5))


def test_a_part_beyond_the_last_is_refused_with_the_limit(store, proxy):
    store.part_size = 16 << 20
    with pytest.raises(StoreError, match=r"over 156 GiB.*Split the source"):
        store.upload("p/a").send_part("any", MAX_PARTS + 1, SMALL)
    assert proxy.requests == []
