import asyncio
import signal
import threading
import time
from contextlib import closing
from dataclasses import replace

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from retention_assets.demo import data
from retention_assets.errors import ConfigError, DatabaseError, DatabaseUnavailable
from retention_assets.online import AttemptLog, CloseFailed
from tests.support.site import until
from tests.support.tcp import Relay

CALL = {"tenant_id": 1, "provider": "crm", "operation": "sync"}
LOCK = "lock table tb_integration_log in share mode"


@pytest.fixture
def relay(postgres):
    with Relay(postgres.port) as relay:
        yield relay


@pytest.fixture
def open_log(site, postgres, relay):
    data.create_tables(site.db)
    url = replace(postgres, port=relay.port).url_for(site.db.info.dbname)
    columns = {"finished_column": "finished_at", "error_column": "error_message"}
    return lambda **options: closing(AttemptLog(url, "tb_integration_log", **columns, **options))


@pytest.fixture
def attempts(open_log):
    with open_log(timeout=30) as log:
        yield log


@pytest.fixture
def blocker(site):
    with closing(psycopg.connect(site.url)) as connection:
        yield connection


@pytest.fixture(params=["sync", "async"])
def within(request):
    """Runs a function as the body of an attempt."""

    def plainly(log, body):
        with log.attempt(**CALL) as attempt:
            body(attempt)

    async def in_a_task(log, body):
        async with log.attempt(**CALL) as attempt:
            body(attempt)

    return plainly if request.param == "sync" else lambda *given: asyncio.run(in_a_task(*given))


def results(site):
    return site.sql("select result, error_message from tb_integration_log order by id")


def test_the_row_is_committed_as_pending_and_closed_by_the_outcome(site, attempts, within):
    def succeed(attempt):
        assert (results(site), attempt.key) == ([("pending", None)], {"id": 1})
        attempt.set(status_code=200, response={"text": "it's 100% {fine}"})

    def crash(_):
        raise ValueError("bad \0reply \ud800")

    within(attempts, succeed)
    within(attempts, lambda attempt: attempt.fail(error_message="declined"))
    with pytest.raises(ValueError, match="bad"):
        within(attempts, crash)
    assert results(site) == [
        ("success", None),
        ("failure", "declined"),
        ("failure", "ValueError: bad reply ?"),
    ]
    assert site.sql("select status_code, response from tb_integration_log where id = 1") == [
        (200, {"text": "it's 100% {fine}"})
    ]
    assert site.value("select count(finished_at) from tb_integration_log") == 3


@pytest.mark.parametrize("original", [None, ValueError("the call failed")])
def test_a_failed_closing_write_is_raised_with_the_original(
    site, open_log, relay, within, original
):
    def body(_):
        relay.down()
        if original:
            raise original

    with open_log(timeout=0.7) as log, pytest.raises(CloseFailed) as caught:
        within(log, body)
    assert caught.value.original is caught.value.__cause__ is original
    assert caught.value.key == {"id": 1}
    assert results(site) == [("pending", None)]


def test_a_rejected_value_is_raised_and_the_row_still_closes(site, attempts):
    for values in ({"status_code": "secret"}, {"response": {"x": object()}}, {"nope": 1}):
        with pytest.raises(CloseFailed) as caught, attempts.attempt(**CALL) as attempt:
            attempt.set(**values)
        assert "secret" not in str(caught.value)
    assert results(site) == [("success", None)] * 3


def test_a_row_that_went_missing_is_raised(site, attempts):
    with pytest.raises(CloseFailed, match="matches 0 rows"), attempts.attempt(**CALL):
        site.sql("delete from tb_integration_log")


def test_the_body_does_not_run_without_its_row(site, attempts):
    with pytest.raises(DatabaseError, match="tenant_id"), attempts.attempt():
        pytest.fail("the body ran")
    assert results(site) == []


def test_dropped_idle_connections_cost_no_attempt(site, attempts, relay):
    for _ in range(2):
        with attempts.attempt(**CALL):
            relay.cut()
        relay.cut()
    assert results(site) == [("success", None)] * 2


def test_the_applications_transaction_is_never_involved(site, attempts, blocker):
    blocker.execute("insert into tb_audit_event (actor_id, action) values ('me', 'draft')")
    with attempts.attempt(**CALL):
        pass
    blocker.rollback()
    assert (results(site), site.ids("tb_audit_event")) == ([("success", None)], [])
    with pytest.raises(ConfigError, match="takes a database URL"):
        AttemptLog(blocker, "tb_integration_log")


@pytest.mark.parametrize(
    ("during", "result"), [("opening", "failure"), ("body", "failure"), ("closing", "success")]
)
def test_repeated_cancellation_still_closes_the_row(site, attempts, blocker, during, result):
    async def handler(entered):
        if during == "opening":
            blocker.execute(LOCK)
        async with attempts.attempt(**CALL):
            assert during != "opening"
            blocker.execute(LOCK)
            entered.set()
            if during == "body":
                await asyncio.Event().wait()

    async def main():
        task = asyncio.create_task(handler(entered := asyncio.Event()))
        if during == "body":
            await entered.wait()
            task.cancel()
        await asyncio.to_thread(until, site.blocked_sessions)
        for _ in range(5):
            assert task.cancel()
            await asyncio.sleep(0.002)
        blocker.rollback()
        await asyncio.wait([task])
        assert task.cancelled()
        assert [row[0] for row in results(site)] == [result]

    asyncio.run(main())


@pytest.mark.parametrize("during", ["opening", "body"])
def test_repeated_keyboard_interrupts_still_close_the_row(site, attempts, blocker, during):
    def interrupt():
        until(site.blocked_sessions)
        for _ in range(3):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.05)
        blocker.rollback()

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    (user := threading.Thread(target=interrupt)).start()
    if during == "opening":
        blocker.execute(LOCK)
    with pytest.raises(KeyboardInterrupt), attempts.attempt(**CALL):
        blocker.execute(LOCK)
        raise KeyboardInterrupt
    user.join()
    signal.signal(signal.SIGINT, before)
    assert results(site) == [("failure", "KeyboardInterrupt")]


def test_a_hung_database_does_not_hang_the_close_or_later_attempts(site, open_log, relay, within):
    def hang(_):
        relay.delay_ms = 3_600_000

    with open_log(timeout=0.7, connections=1) as log:
        with pytest.raises(CloseFailed, match=r"did not answer in 0\.7 s"):
            within(log, hang)
        relay.delay_ms = 0
        within(log, lambda _: None)
    assert results(site) == [("pending", None), ("success", None)]


def test_a_cancelled_task_stays_cancelled_when_its_close_fails(open_log, relay, caplog):
    async def main(log):
        async with asyncio.timeout(None) as limit, log.attempt(**CALL):
            relay.delay_ms = 3_600_000
            limit.reschedule(0)
            await asyncio.Event().wait()

    with open_log(timeout=0.7) as log, pytest.raises(TimeoutError) as caught:
        asyncio.run(main(log))
    assert isinstance(caught.value.__context__.__cause__, CloseFailed)
    assert "{'id': 1}" in caplog.text


def test_a_row_that_is_committed_after_the_timeout_is_closed_then(site, open_log, relay):
    with open_log(timeout=0.7) as log:
        with log.attempt(**CALL):
            pass
        relay.delay_ms = 250  # an insert and its commit now take a second
        with pytest.raises(DatabaseUnavailable), log.attempt(**CALL):
            pytest.fail("the body ran")
        relay.delay_ms = 0
        until(lambda: [row[0] for row in results(site)] == ["success", "failure"])


def test_a_password_that_looks_like_a_variable_is_taken_as_it_is(site):
    data.create_tables(site.db)
    role, password = f"{site.db.info.dbname}_application", "a${b}{{c"
    site.sql(f"create role {role} login password '{password}' in role postgres")
    url = make_conninfo(site.url, user=role, password=password)
    with closing(AttemptLog(url, "tb_integration_log")) as log, log.attempt(**CALL):
        pass
    assert results(site) == [("success", None)]


def test_many_tasks_share_few_connections(site):
    site.sql("""create schema "My App"; create table "My App"."Call" (
        "from" serial, "Day" date default now(), ok boolean, primary key ("from", "Day"))""")
    shape = {"key": ["from", "Day"], "state_column": "ok", "states": (None, True, False)}

    async def main(log):
        async def call():
            async with log.attempt():
                await asyncio.sleep(0)

        await asyncio.gather(*(call() for _ in range(50)))

    with closing(AttemptLog(site.url, "My App.Call", connections=2, timeout=30, **shape)) as log:
        asyncio.run(main(log))
        ours = """select count(*) from pg_stat_activity
                  where datname = current_database() and application_name = 'retention-assets'"""
        assert 1 <= site.value(ours) <= 2
    assert site.sql('select ok, count(*) from "My App"."Call" group by 1') == [(True, 50)]
