"""A join and a rule compare values as their types do, whatever the role and the search path."""

import pytest

from tests.tables.tables import LOG, child

CITEXT = "create schema ext; create extension citext schema ext;"
PARTS = {"parts": child("part", {"name": "name"})}


def named(kind, index=""):
    """Each record has a child that spells its name in capitals."""
    return f"""{LOG}
        alter table log add name {kind}; update log set name = 'abc' || id;
        create unique index on log (name {index});
        create table part (name {kind} references log (name) on delete cascade, due bool);
        create index on part (name);
        insert into part select 'ABC' || id, due from log;"""


@pytest.mark.parametrize("role", ["archiver", "purger"])
@pytest.mark.parametrize("kind", ["ext.citext", "label"])
def test_a_role_that_may_not_use_the_operator_is_refused(tables, role, kind):
    tables.create(f"{CITEXT} create domain label as ext.citext; {named(kind)}")
    name = getattr(tables.configure(children=PARTS).use_printed_roles(), role)
    tables.create(f"revoke usage on schema ext from {name}")
    cure = f'GRANT USAGE ON SCHEMA "ext" TO "{name}";'
    tables.assert_refuses("log.name", cure)
    tables.assert_doctor_says("log.name", cure)
    tables.create(cure).assert_purges()


@pytest.mark.parametrize("role", ["archiver", "purger"])
def test_a_rule_never_falls_back_on_the_equality_of_text(tables, role):
    tables.create(f"""{CITEXT} {LOG} alter table log alter state type ext.citext;
        update log set state = 'PENDING', due = false where id = 3""")
    name = getattr(tables.configure(final_when="state <> 'pending'").use_printed_roles(), role)
    tables.create(f"revoke usage on schema ext from {name}").assert_refuses("log.state", "USAGE")
    tables.create(f"grant usage on schema ext to {name}").assert_purges()


def test_a_column_that_is_never_compared_needs_no_usage(tables):
    tables.create(f"{CITEXT} {LOG} alter table log add mail ext.citext default 'A@b'")
    roles = tables.configure().use_printed_roles()
    tables.create(f"revoke usage on schema ext from {roles.archiver}, {roles.purger}")
    tables.assert_purges()


def test_an_operator_on_the_search_path_does_not_replace_that_of_the_type(both_ways):
    both_ways.create(f"""{CITEXT} create domain label as ext.citext; {named("label")}
        create function same(label, label) returns bool immutable return $1::text = $2::text;
        create operator = (leftarg = label, rightarg = label, function = same)""")
    both_ways.configure(children=PARTS).assert_purges()


def test_a_foreign_key_with_an_equality_of_its_own_is_refused(tables):
    tables.create(f"""
        create function ci_same(text, text) returns bool immutable return lower($1) = lower($2);
        create function ci_order(text, text) returns int immutable
            return bttextcmp(lower($1), lower($2));
        create operator === (leftarg = text, rightarg = text, function = ci_same);
        create operator class any_case for type text using btree
            as operator 3 ===, function 1 ci_order(text, text);
        {named("text", "any_case")}""")
    tables.configure(children=PARTS).assert_refuses("part_name_fkey", "public.===")
    tables.assert_doctor_says("part_name_fkey", "public.===")
