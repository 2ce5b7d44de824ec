"""The types whose output function alone does not say what is stored."""

import subprocess
from decimal import Decimal

import pytest

from retention_assets.demo.postgres import throwaway_postgres
from retention_assets.demo.processes import scratch_directory
from retention_assets.errors import Refused
from tests.query.support import ask
from tests.restore.support import archive, read, restore, run
from tests.support.servers import needs
from tests.support.site import DAY1, at

pytestmark = pytest.mark.slow

DOCUMENTS = [
    '<?xml version="1.0"?>\n<a/>',
    "<?xml version='1.0' encoding='ISO-8859-1' standalone='yes'?><a b=\"%s\\\">é</a>",
    "\n<a/>",
    "NULL",
    "",
    None,
]
LOCALES = {"ja_JP": "1500", "de_DE": "15.00", "ar_KW": "1.500"}
"""How each reads the stored number 1500."""


@pytest.fixture(scope="module")
def postgres():
    """A server that has the real monetary rules of some locales."""
    with scratch_directory("locales") as folder, pytest.MonkeyPatch.context() as patch:
        for name in LOCALES:
            command = [needs("localedef"), "-i", name, "-f", "UTF-8", folder / f"{name}.UTF-8"]
            subprocess.run(command, check=True)
        patch.setenv("LOCPATH", str(folder))
        with throwaway_postgres(fsync="off") as server:
            patch.undo()
            yield server


def add_nested(site, kind, values):
    """A row for each value, which holds it in every way that one type can hold another."""
    site.install_log(rows=0).sql(f"""
        create domain one as {kind};
        create domain many as one[];
        create type box as (n int, "the value" {kind}, more {kind}[], ok bool);
        create domain boxed as public.box;
        alter table log add plain {kind}, add one one, add list {kind}[], add grid many,
            add box public.box, add boxes boxed[], add lists many[], add empty {kind}[]""")
    for value in values:
        site.sql(
            f"""insert into log (at, plain, one, list, grid, box, boxes, lists, empty)
                select %s, v, v, array[v, null], array_fill(v::one, '{{2,2}}', '{{0,-3}}'),
                       b, array[b, null, row(null, null, null, null)::public.box]::boxed[],
                       array[array[v]::many], '{{}}'
                from (select %s::{kind} as v) s,
                     lateral (select row(1, v, array[v], true)::public.box as b) t""",
            at(DAY1),
            value,
        )
    site.sql("insert into log (at) values (%s)", at(DAY1))


def stored(site, table, cast):
    """Each row as text, and each value in it without the output function."""
    return site.sql(f"""
        select t::text, array[plain, one, list[1], grid[1][-2], (box)."the value", (box).more[1],
                              (boxes[1])."the value", (lists[1])[1]]::{cast}[]
        from {table} t order by id""")


def test_xml_comes_back_as_it_was_stored(site, new_site):
    add_nested(site, "xml", DOCUMENTS)
    before = stored(site, "log", "text")
    assert [values for _, values in before] == [[each] * 8 for each in [*DOCUMENTS, None]]
    run(site)
    assert site.ids() == []
    assert [(r["plain"], r["list"]) for r in site.records()[:-1]] == [
        (each, [each, None]) for each in DOCUMENTS
    ]
    restore(site, into=None)
    assert stored(site, "log", "text") == before
    other = new_site()
    restore(other)
    assert stored(other, "back.log", "text") == before


def test_xml_keeps_its_declaration_in_a_column_that_became_text(site):
    add_nested(site, "xml", DOCUMENTS[:1])
    run(site)
    site.sql("alter table log alter plain type text, alter list type text[]")
    restore(site, into=None)
    assert site.sql("select plain, list from log where id = 1") == [
        (DOCUMENTS[0], [DOCUMENTS[0], None])
    ]


def test_a_cast_to_json_does_not_replace_the_labels_of_an_enum(site):
    site.install_log(rows=1).sql("""
        create type mood as enum ('sad', 'glad');
        create function hide(mood) returns json language sql as $$select '"sad"'::json$$;
        create cast (mood as json) with function hide;
        alter table log add moods mood[] default '{glad}'""")
    run(site)
    restore(site)
    assert site.value("select moods::text from back.log") == "{glad}"


def use_locale(site, name):
    site.sql(f"alter database {site.db.info.dbname} set lc_monetary = '{name}.UTF-8'")


@pytest.mark.parametrize(("locale", "amount"), LOCALES.items())
def test_money_reads_as_its_amount_and_restores_under_any_locale(site, new_site, locale, amount):
    add_nested(site, "money", ["15.00", "-92233720368547758.08", "92233720368547758.07", None])
    before = stored(site, "log", "numeric")
    use_locale(site, locale)
    run(site)
    assert site.ids() == []
    digits = len(amount.partition(".")[2])
    assert site.manifests()[0]["money"] == {
        "lc_monetary": f"{locale}.UTF-8",
        "fraction_digits": digits,
    }
    line, number = site.records()[0], float(amount)
    assert (line["plain"], line["one"], line["list"]) == (number, number, [number, None])
    assert line["box"] == f"(1,{amount},{{{amount}}},t)"
    assert [Decimal(each) for each in read(site)["plain"][:2]] == [
        Decimal(amount),
        Decimal(-(2**63)).scaleb(-digits),
    ]
    asked = ask(site, "select plain, list, box from log order by id")[0]
    assert asked == (Decimal(amount), [Decimal(amount), None], line["box"])
    restore(site, into=None)
    assert stored(site, "log", "numeric") == before
    other = new_site()
    use_locale(other, "de_DE" if locale == "ja_JP" else "ja_JP")
    restore(other)
    assert stored(other, "back.log", "numeric") == before


def test_money_comes_back_as_its_amount_in_a_column_that_became_numeric(site):
    site.install_log(rows=1).sql("alter table log add price money default '15.00'")
    use_locale(site, "ja_JP")
    run(site)
    site.sql("alter table log alter price drop default, alter price type numeric")
    restore(site, into=None)
    assert site.value("select price from log") == 1500


@pytest.mark.parametrize(("locale", "amount"), LOCALES.items())
def test_ranges_of_money_and_rules_have_the_same_amounts(site, locale, amount):
    site.install_log(rows=3).sql("""
        create type band as range (subtype = money, multirange_type_name = bands);
        alter table log add price money default '15.00', add band band default '[15.00,)',
            add bands bands default '{(,0],(1,2)}', add unset band[] default '{empty,NULL}';
        update log set price = '15.01', bands = '{}' where id = 2;
        update log set bands = null where id = 3""")
    before = site.texts()
    use_locale(site, locale)
    rule = f"price::numeric = {amount}"
    run(site.install(log={"table": "log", "time_column": "at", "final_when": rule}))
    assert site.ids() == [2]
    assert site.records()[0]["band"] == f"[{amount},)"
    restore(site, into=None)
    assert site.texts() == before


def test_money_can_be_a_key(site):
    use_locale(site, "de_DE")
    site.sql("create table log (id money primary key, at timestamptz not null)")
    site.sql("insert into log select n * 1000.01, %s from generate_series(-12, 12) n", at(DAY1))
    before = site.texts()
    archive(site.install(log={"table": "log", "time_column": "at"}))
    run(site, archive=False)
    assert site.texts() == []
    restore(site, into=None)
    assert site.texts() == before


def test_dollars_are_written_as_ever(site):
    site.install_log(rows=1).sql("alter table log add price money default '1500'")
    archive(site)
    assert (site.records()[0]["price"], site.manifests()[0]["money"]) == ("$1,500.00", None)


@pytest.mark.parametrize(("locale", "amount"), LOCALES.items())
def test_a_number_comes_back_as_that_amount_in_a_column_that_became_money(site, locale, amount):
    use_locale(site, locale)
    site.install_log(rows=2).sql(f"""
        create domain price as money;
        alter table log add a numeric, add b numeric, add c money;
        update log set a = {amount}, b = {amount}, c = '15.00' where id = 1""")
    run(site)
    site.sql("alter table log alter a type money, alter b type price, alter c type price")
    restore(site, into=None)
    assert site.sql("select a::text, b::text, c::text from log order by id") == [
        ("$15.00",) * 3,
        (None,) * 3,
    ]


def test_numbers_in_an_array_that_became_money_are_refused(site):
    use_locale(site, "ja_JP")
    site.install_log(rows=1).sql("alter table log add list numeric[]; update log set list = '{1}'")
    run(site)
    site.sql("alter table log alter list type money[]")
    with pytest.raises(Refused, match="amounts would change"):
        restore(site, into=None)
