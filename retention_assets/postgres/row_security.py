"""Row security on the ledger's tables, which some services turn on for every new table."""

from collections.abc import Iterable

from psycopg.sql import Composable

from retention_assets.errors import ConfigError
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Transaction

_RESTRICTED = """
select c.relname as name, current_user as role
from pg_class c join pg_namespace n on n.oid = c.relnamespace
where n.nspname = {schema} and c.relname = any({tables}) and c.relrowsecurity
  and row_security_active(c.oid)
  and not (
    select coalesce(bool_and(polpermissive)
                    and bool_or(polcmd = '*' and pg_get_expr(polqual, polrelid) = 'true'), false)
    from pg_policy where polrelid = c.oid and exists (
        select from unnest(polroles) r
        where case r when 0 then true else pg_has_role(r, 'usage') end))
order by 1"""

_ADMIT = """declare t regclass;
begin
    for t in select c.oid from pg_class c join pg_namespace n on n.oid = c.relnamespace
             where nspname = {schema} and relname = any({tables}) and relrowsecurity
               and not exists (select from pg_policy where polrelid = c.oid and polname = {role})
    loop
        execute format('create policy %1$I on %2$s to %1$I using (true)', {role}, t);
    end loop;
end"""


def require_all_rows_visible(transaction: Transaction, schema: str, tables: Iterable[str]) -> None:
    """A hidden hold would not stop a purge, and a hidden version looks like a missing ledger."""
    if found := transaction.rows(compose(_RESTRICTED, schema=schema, tables=list(tables))):
        raise ConfigError(
            f"Row-level security hides rows of the ledger from the role {found[0].role}, in "
            f"{', '.join(row.name for row in found)}. An event trigger may have enabled it. Run "
            "the SQL that `retention setup --grants` prints, which adds a policy for each role, "
            "or run ALTER TABLE ... DISABLE ROW LEVEL SECURITY on these tables."
        )


def admitting(role: str, schema: str, tables: Iterable[str]) -> Composable:
    """The body of a DO block that lets `role` see all rows. Other roles stay shut out."""
    return compose(_ADMIT, role=role, schema=schema, tables=list(tables))
