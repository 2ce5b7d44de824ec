from datetime import timedelta

import pytest
from dagster import AssetKey
from markdown_it import MarkdownIt

from retention_assets import build_definitions
from retention_assets.config import Config

MARKUP = "note <> '`` ![x](http://127.0.0.1/x) <b>'\n\n# or `true"


def definitions(source=(), **settings):
    log = {"table": "log", "time_column": "at", **dict(source)}
    given = {"start_date": "2026-08-01", "database": {"url": "postgresql://me:hunter2@db/app"}}
    return build_definitions(Config.model_validate(given | {"sources": {"log": log}} | settings))


def descriptions(defs):
    specs = {spec.key.to_user_string(): spec for spec in defs.resolve_all_asset_specs()}
    others = {each.name: each for each in (*defs.jobs, *defs.schedules, *defs.sensors)}
    return {name: each.description for name, each in (specs | others).items()}


def test_everything_describes_this_installation():
    purge = {"enabled": True, "keep_days": 45, "policy": "monthly"}
    source = {"final_when": "state = 'done'"}
    said = descriptions(definitions(source, purge=purge, store={"url": "s3://vault/logs"}))
    for name in ("log/archive", "log/purge", "retention_catch_up"):
        facts = ("s3://vault/logs", "Purging is on", "keep_days: 45", "policy: monthly")
        assert all(fact in said[name] for fact in facts), name
    assert "`state = 'done'`" in said["log/purge"]
    assert all("`log`" in text for text in said.values())
    assert descriptions(definitions())["log/purge"].startswith("Purging is off")


@pytest.mark.parametrize("url", [{"env": "STORE"}, "s3://key:hunter2@vault/logs"])
def test_no_description_has_a_secret(url, monkeypatch):
    monkeypatch.setenv("STORE", "s3://vault/hunter2")
    alerts = {"webhook_url": "http://127.0.0.1/hunter2"}
    defs = definitions(store={"url": url}, parquet={"url": url}, alerts=alerts)
    assert "hunter2" not in repr(descriptions(defs))


def test_users_text_stays_text():
    source = {"table": "<i>[a](b)", "final_when": MARKUP, "where": MARKUP, "time_column": "`_t_"}
    said = descriptions(definitions(source, store={"url": "/srv/**x**"}))
    html = MarkdownIt().render("\n\n".join(said.values()))
    assert not any(tag in html for tag in ("<img", "<a ", "<b>", "<i>", "<h1", "<em", "<strong"))
    assert "<code>note &lt;&gt; '`` ![x](http://127.0.0.1/x) &lt;b&gt;' # or `true</code>" in html


def test_assets_have_owners_tags_and_a_freshness_policy():
    source = {"owners": "team:audit", "tags": {"tier": "gold"}}
    defs = definitions(source, owners=["ops@example.com"], tags={"tier": "none", "area": "logs"})
    specs = {spec.key: spec for spec in defs.resolve_all_asset_specs()}
    tags = {"tier": "gold", "area": "logs", "retention/purging": "off"}.items()
    assert all(s.owners == ["team:audit"] and tags <= s.tags.items() for s in specs.values())
    window = specs[AssetKey(["log", "archive"])].freshness_policy.fail_window
    assert window.to_timedelta() == timedelta(hours=25 + 6)
    with pytest.raises(ValueError, match="e-mail address, or a team"):
        definitions(owners=["the data people"])
