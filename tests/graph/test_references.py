from tests.support.site import DAY1


def test_the_purge_of_the_source_that_refers_takes_along_what_it_frees(site, graph):
    site.install_log()
    site.sql("""create table task (id int primary key, at timestamptz,
                                   log_id bigint constraint task_log references log);
                insert into task select id, at, id from log where id < 4""")
    site.install(**site.settings["sources"], task={"table": "task", "time_column": "at"})

    assert graph.day(DAY1, "log").success
    assert site.ids() == [1, 2, 3]
    facts = graph.facts("log/purge")
    assert facts["rows_referred"] == 3
    assert facts["rows_referred_by_foreign_key"] == {"task_log of task": 3}

    assert graph.day(DAY1, "task").success
    assert site.ids() == site.ids("task") == []
    assert graph.facts("log/purge")["rows_referred"] == 0
