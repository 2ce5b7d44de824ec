from tests.support.site import DAY1, DAY2, DAY3


def test_days_are_held_released_and_restored_into_a_schema(site, graph):
    site.install_log(rows=2, days=[DAY1, DAY2, DAY3])
    before = site.texts()
    assert graph.launch("hold", first=str(DAY2), last=str(DAY3), reason="case 7").success
    graph.catch_up()
    assert site.ids() == [3, 4, 5, 6]
    assert graph.launch("release", first=str(DAY3), sources=["log"]).success
    graph.catch_up()
    assert site.ids() == [3, 4]

    restored = graph.launch("restore", source="log", first=str(DAY1), last=str(DAY3), into="back")

    assert restored.success
    assert (site.texts("back.log"), site.ids()) == (before, [3, 4])


def test_a_wrong_config_fails_plainly_and_does_nothing(site, graph):
    site.install_log(rows=1)
    day = {"first": str(DAY1)}
    for job, config, said in (
        ("hold", day | {"reason": "x", "sources": ["log", "logs"]}, "Use one of: log"),
        ("hold", {"first": "3.4.2026", "reason": "x"}, "YYYY-MM-DD"),
        ("release", {"first": str(DAY2), "last": str(DAY1)}, "range is empty"),
        ("verify", {"sources": ["logs"]}, "Use one of: log"),
        ("restore", day | {"source": "logs", "into": "back"}, "Use one of: log"),
    ):
        (fault,) = graph.faults(graph.launch(job, **config))
        assert said in fault.message
    assert site.texts("tb_log_archive_hold") == []
