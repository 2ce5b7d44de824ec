"""A file reads the same as the clean one, or the error names the line."""

import codecs
from datetime import date
from pathlib import Path

import pytest

from retention_assets.config import load_config
from retention_assets.errors import ConfigError

CLEAN = Path(__file__).with_name("sample.yaml").read_text(encoding="utf-8")
RULE = "result <> 'in progress'"


def changed(old, new):
    assert CLEAN.count(old) == 1
    return CLEAN.replace(old, new)


def test_the_clean_file_is_read_as_written(load):
    config = load(CLEAN)
    assert (config.start_date, config.purge.enabled) == (date(2026, 8, 1), True)
    assert (config.keep_days("audit"), config.limits.lock_timeout) == (30, 1.5)
    assert (config.source("audit").table, config.source("audit").final_when) == ("Größe", RULE)
    assert config.source("audit").children["resources"].join == {"event_id": "id"}


SAME = {
    "BOM": codecs.BOM_UTF8 + CLEAN.encode(),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "UTF-16 LE": codecs.BOM_UTF16_LE + CLEAN.replace("\n", "\r\n").encode("utf-16-le"),
    "UTF-16 BE": codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    "no last line break": CLEAN.rstrip(),
    "trailing spaces": CLEAN.replace("\n", "  \n"),
    "document marks": f"---\n{CLEAN}...\n",
    "odd characters in a comment": f"# \xa0\u2018x\u2019\t\n{CLEAN}",
    "yes": changed("true", "Yes"),
    "quoted number": changed("30", '"30"'),
    "leading zero": changed("30", "030"),
    "slashes in a day": changed("2026-08-01", "2026/8/1"),
    "milliseconds": changed("1.5s", "1500 ms"),
    "folded rule": changed(RULE, ">\n      result <>\n      'in progress'"),
    "empty section": f"{CLEAN}schedule:\n  # settle: 1h\n",
    "merged keys": changed("enabled: true", "<<: {enabled: true, keep_days: 1}"),
}


@pytest.mark.parametrize("name", SAME)
def test_it_reads_the_same_however_it_was_saved(load, name):
    assert load(SAME[name]) == load(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("keep_days", "keep_day", 9, "Did you mean `keep_days`?"),
        ("final_when", "Final-When", 17, "Did you mean `final_when`?"),
        ("    final_when", "final_when: x\nmore:\n    y", 17, "check its indentation"),
        ("  keep_days: 30", "  keep_days: 30\n  keep_days: 3", 10, "given twice"),
        ("limits:", "purge:", 10, "given twice"),
        ("    time_column: created_at\n", "", 14, "time_column: this key is required"),
        ("30", "30 days", 9, "integer"),
        ("30", "-1", 9, "greater than or equal to 0"),
        ("30", "1.000", 9, "may be 1 or 1000"),
        ("5000", "5,000", 11, "integer"),
        ("true", "maybe", 8, "boolean"),
        ("1.5s", "1,5s", 12, "not a duration"),
        ("2026-08-01", "01/08/2026", 2, "YYYY-MM-DD"),
        ("2026-08-01", "2026-02-30", 2, "day 30 must be in range"),
        ("2026-08-01", "0026-08-01", 2, "1900"),
        ("Europe/Berlin", "UTC+8", 1, "not a time zone"),
        ("Europe/Berlin", "../../etc/passwd", 1, "not a time zone"),
        ("  audit:", "  audit log:", 14, "names assets"),
        ("created_at", "[a, b]", 16, "string"),
        ("{event_id: id}", "event_id", 21, "`key: value`"),
        (RULE, "", 17, "empty"),
        (RULE, "# to do", 17, "empty"),
        (RULE, "''", 17, "empty"),
        ("30", "", 9, "empty"),
        ("Europe/Berlin", "", 1, "empty"),
        (RULE, "!failed", 17, "starts with `!`"),
        (RULE, '"Result" = 1', 17, "quote a value"),
        (RULE, ">-\n      done -- so far\n      and paid", 17, "would swallow"),
        (RULE, "done -- so far\n      and paid", 17, "would swallow"),
        ("  enabled", "\tenabled", 8, "no tabs"),
        ("enabled: true", "enabled:\ttrue", 8, "no tabs"),
        ("'in progress'", "\u2018in progress\u2019", 17, "quotation mark in column 27"),
        ("s3://bucket/prefix", "\u201carchive\u201d", 6, "quotation mark"),
        ("in progress", "in\xa0progress", 17, "no-break space"),
        ("  enabled", "\xa0\xa0enabled", 8, "no-break space"),
        ("enabled: true", "enabled:\xa0true", 8, "no-break space"),
        ("progress", "progress\u200b", 17, "zero width space"),
        ("resource\n", "resource\x00\n", 20, "UTF-8"),
        ("{env: DATABASE_URL}", "{env:DATABASE_URL}", 4, "space after the colon"),
        ("{env: DATABASE_URL}", "{env: $DATABASE_URL}", 4, "bare name"),
        ("{env: DATABASE_URL}", "${DATABASE_URL}", 4, "{env: NAME}"),
        ("{env: DATABASE_URL}", "$DATABASE_URL", 4, "{env: NAME}"),
        ("{env: DATABASE_URL}", '"{env: DATABASE_URL}"', 4, "{env: NAME}"),
        ("{env: DATABASE_URL}", "{{ env.DATABASE_URL }}", 4, "{env: NAME}"),
        ("s3://bucket/prefix", "s3://bucket/${STAGE}", 6, "not expanded"),
        ("s3://bucket/prefix", "$HOME/archive", 6, "not expanded"),
        ("limits:", "---\nlimits:", 10, "another document"),
    ],
)
def test_a_mistake_is_named_with_its_line(refusal, old, new, line, words):
    found = refusal(changed(old, new)).splitlines()
    assert any(f"retention.yaml, line {line}: " in each and words in each for each in found), found


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 15), ("utf-16-le", 1)])
def test_an_encoding_that_the_file_does_not_declare_is_refused(refusal, encoding, line):
    text = CLEAN if encoding == "cp1252" else CLEAN.partition("sources")[0]
    message = refusal(text.encode(encoding))
    assert f"line {line}: " in message
    assert "Save the file as UTF-8" in message


@pytest.mark.parametrize(
    ("content", "words"),
    [("", "required"), ("words", "`key: value`"), ("- a", "`key: value`"), ("&a [*a]", "itself")],
)
def test_a_file_that_is_no_configuration_is_refused(refusal, content, words):
    assert words in refusal(content)


def test_purging_cannot_be_enabled_without_saying_what_to_keep(refusal):
    assert "purge.keep_days is required" in refusal(changed("  keep_days: 30\n", ""))


def test_a_missing_file_says_how_to_get_one(tmp_path):
    with pytest.raises(ConfigError, match="retention init"):
        load_config(tmp_path / "absent.yaml")


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        ("|\n      done -- so far\n      and paid", "done -- so far\nand paid"),
        ("\"note = 'a\\u00a0b'\"", "note = 'a\xa0b'"),
        ("on", "on"),
        ("1:30", "1:30"),
    ],
)
def test_text_stays_as_typed(load, typed, read):
    assert load(changed(RULE, typed)).source("audit").final_when == read


@pytest.mark.parametrize("path", ["old/logs", "~nobody_at_all", "logs 10:30"])
def test_a_relative_store_lies_beside_the_file(load, tmp_path, path):
    assert load(changed("s3://bucket/prefix", path)).store.url.value == (tmp_path / path).as_uri()


def test_shards_that_share_a_file_take_their_instance_id_from_a_variable(load, monkeypatch):
    for shard in ("eu-1", "007"):
        monkeypatch.setenv("SHARD", shard)
        assert load("instance_id: {env: SHARD}\n" + CLEAN).instance_id == shard


@pytest.mark.parametrize(
    ("typed", "value", "words"),
    [
        ("{env: SHARD}", "", "SHARD is not set"),
        ("{env: SHARD}", "../hunter2", "in the variable SHARD"),
        ("{env: SHARD}", "eu\n", "in the variable SHARD"),
        ("${SHARD}", "eu", "{env: NAME}"),
        ("{variable: SHARD}", "eu", "unknown key"),
        ("a/b", "eu", "64 letters"),
        ("", "eu", "empty"),
    ],
)
def test_a_bad_instance_id_never_falls_back_to_the_default(
    refusal, monkeypatch, typed, value, words
):
    monkeypatch.setenv("SHARD", value)
    message = refusal(f"instance_id: {typed}\n{CLEAN}")
    assert "line 1: instance_id" in message
    assert words in message
    assert "hunter2" not in message
