from retention_assets.demo import data
from tests.support.docs import run_python
from tests.support.site import DAY1, DAY2, at

PAGE = "docs/application.md"


def test_the_query_examples_run(site, monkeypatch):
    site.install_example(rows=15, pending=1).run(last=DAY1)
    monkeypatch.setenv("RETENTION_CONFIG", str(site.file))
    names = run_python(PAGE, "Queries from Python", connection=site.db, last_month=at(DAY1))
    listed = [item["id"] for item in names["page"].items + names["more"].items]
    assert listed == [42, 37, 32, 27, 22, 17]
    assert [item["id"] for item in names["history"].items] == [25]
    assert (names["counts"].total, names["counts"].pending) == (30, 2)
    assert [item.key for item in names["stuck"].items] == [{"id": "15"}]
    assert names["body"]["code"] == "archived"
    assert names["online"].window(site.db, "audit").online_from == at(DAY2, 0)
    assert '"next_cursor":null' in names["history"].model_dump_json()


def test_the_attempt_example_runs(site):
    data.create_tables(site.db)
    names = run_python(PAGE, "Attempts", database_url=site.url)
    names["attempts"].close()
    rows = site.sql("select result, status_code from tb_integration_log order by id")
    assert rows == [("success", 200)]
