"""What every store promises: on real servers, in a directory, and behind each quirk."""

import gzip
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from retention_assets.config.model import StoreConfig
from retention_assets.errors import ObjectMissing, StoreError
from retention_assets.store.location import open_store
from retention_assets.store.probe import probe
from tests.store import quirks
from tests.store.conftest import (
    LARGE,
    PART,
    SMALL,
    chunked,
    content,
    either_size,
    s3_store,
    unfinished,
)
from tests.support import servers
from tests.support.s3_proxy import s3_proxy

IMITATIONS = {
    "like-gcs": [quirks.ignores_condition, quirks.inflates_downloads, quirks.opaque_etags],
    "like-oss": [quirks.wants_virtual_hosts, quirks.refuses_condition_with_400],
    "strict-https": [
        quirks.refuses_condition,
        quirks.rejects_new_checksums,
        quirks.wants_content_md5,
        quirks.wants_equal_parts(),
        quirks.short_pages,
    ],
}


def new_bucket(server):
    name = f"test-{uuid.uuid4().hex[:12]}"
    server.client().create_bucket(Bucket=name)
    return name


@pytest.fixture(scope="module")
def seaweedfs():
    """It holds up writes for its first 15 seconds, so it starts first and is tested last."""
    with servers.seaweedfs() if servers.program("weed") else nullcontext() as server:
        yield server


@pytest.fixture(scope="module", params=["directory", "s3", *IMITATIONS, "seaweedfs"])
def store(request, tmp_path_factory, certificate, seaweedfs):
    kind = request.param
    if kind == "directory":
        yield open_store(StoreConfig(url=str(tmp_path_factory.mktemp("store") / "not/yet")))
    elif kind == "seaweedfs":
        servers.needs("weed")
        yield s3_store(new_bucket(seaweedfs), seaweedfs.endpoint_url)
    elif kind == "s3":
        server = request.getfixturevalue("s3")
        yield s3_store(new_bucket(server), server.endpoint_url)
    else:
        server = request.getfixturevalue("s3")
        tls, bundle = certificate if kind == "strict-https" else (None, None)
        with s3_proxy(server, tls) as proxy:
            for quirk in IMITATIONS[kind]:
                proxy.play(quirk)
            if kind == "like-oss":
                yield virtual_hosted(new_bucket(server), proxy)
            else:
                yield s3_store(new_bucket(server), proxy.endpoint_url, ca_bundle=bundle)


def virtual_hosted(bucket, proxy):
    """Ours is the HTTP proxy as well, so <bucket>.localhost is never looked up."""
    endpoint = proxy.endpoint_url.replace("127.0.0.1", "localhost")
    store = s3_store(bucket, endpoint, addressing_style="virtual")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("http_proxy", proxy.endpoint_url)
        patch.delenv("no_proxy", raising=False)
        patch.delenv("NO_PROXY", raising=False)
        assert store.client.meta.endpoint_url == endpoint
    return store


@pytest.fixture
def folder(store):
    return f"{store.prefix}{uuid.uuid4().hex}/"


@pytest.mark.parametrize(
    "data",
    [b"", gzip.compress(SMALL), LARGE[:PART], LARGE],
    ids=["empty", "gzip", "exactly one part", "three parts"],
)
def test_what_is_written_is_read_back(store, folder, data):
    key = f"{folder}day.jsonl.gz"
    store.write(key, chunked(data))
    chunks = list(store.read(key))
    assert b"".join(chunks) == data
    assert all(len(chunk) <= 1 << 20 for chunk in chunks)
    assert store.keys(folder) == [key]
    assert store.expiry(key) is None


@either_size
def test_an_object_is_never_replaced(store, folder, data):
    store.write(f"{folder}a", [b"first"])
    with pytest.raises(StoreError, match="never replaced"):
        store.write(f"{folder}a", chunked(data))
    assert content(store, f"{folder}a") == b"first"
    assert folder not in unfinished(store)


@either_size
def test_a_failing_producer_keeps_its_error_and_leaves_nothing(store, folder, data):
    failure = OSError("not the store's fault")

    def chunks():
        yield data
        assert store.keys(folder) == []
        raise failure

    with pytest.raises(OSError) as caught:
        store.write(f"{folder}a", chunks())
    assert caught.value is failure
    assert store.keys(folder) == []
    assert folder not in unfinished(store)


def test_a_missing_key_is_reported_as_missing(store, folder):
    with pytest.raises(ObjectMissing, match=f"{folder}a"):
        content(store, f"{folder}a")
    with pytest.raises(ObjectMissing):
        store.expiry(f"{folder}a")


def test_keys_are_literal_text_and_are_listed_in_order(store, folder):
    names = ["z", "date=2024-01-02/b", "date=2024-01-02/a", "a b+c", "100%25 #1?", "审计/<&>"]
    keys = [f"{folder}x/{name}" for name in names]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda key: store.write(key, [key.encode()]), [*keys, f"{folder}xy/a"]))
    assert store.keys(f"{folder}x/") == sorted(keys)
    assert [content(store, key).decode() for key in keys] == keys
    assert store.keys(f"{folder}nothing/") == []


def test_only_unfinished_uploads_below_the_prefix_are_discarded(store, folder):
    store.write(f"{folder}x/whole", [SMALL])
    for name in ("x/", "x/deeper/", "xy/"):
        if store.url.startswith("s3://"):
            store.client.create_multipart_upload(Bucket=store.bucket, Key=f"{folder}{name}half")
        else:
            (store.root / folder / name).mkdir(exist_ok=True)
            (store.root / folder / name / ".unfinished-1").touch()
    store.discard_unfinished(f"{folder}x/")
    assert [name for name in unfinished(store) if name.startswith(folder)] == [f"{folder}xy/"]
    assert store.keys(folder) == [f"{folder}x/whole"]


def test_the_probe_passes_and_leaves_one_object_however_often_it_runs(store):
    first = probe(store)
    assert [found for found in first if not found.ok] == []
    assert probe(store) == first
    assert store.keys(f"{store.prefix}_doctor/") == [f"{store.prefix}_doctor/probe"]
    assert f"{store.prefix}_doctor/" not in unfinished(store)


def test_one_listing_gives_sizes_and_a_range_is_cut_off_where_the_object_ends(store):
    folder = f"{store.prefix}{uuid.uuid4().hex}/"
    store.write(f"{folder}digits", [b"0123456789"])
    store.write(f"{folder}deep/empty", [])
    assert store.sizes(folder) == {f"{folder}digits": 10, f"{folder}deep/empty": 0}
    for start, length in [(0, 10), (2, 3), (8, 5), (10, 1), (99, 1), (3, 0)]:
        assert store.read_range(f"{folder}digits", start, length) == b"0123456789"[start:][:length]
    assert store.read_range(f"{folder}deep/empty", 0, 1) == b""
    with pytest.raises(ObjectMissing):
        store.read_range(f"{folder}absent", 0, 1)
