"""Takes deeply nested json out of lines, so that PostgreSQL can parse each such value by itself.

A value that was as deep as the server accepts is too deep once it stands in a record, in an array.
The same goes for the text of an array or a composite that holds one.
"""

import json
from collections import defaultdict

from retention_assets.format.json_text import members, parts
from retention_assets.format.schema import EXACT_FIELD, Definition, TableSchema

DEEP_FIELD = "$deep"
"""Says, for each column that was taken out of a row, which of its values is its own, from 1."""

_DEEP = 400


class DeepValues:
    def __init__(self) -> None:
        self.texts: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        """By the table's path and the column's name."""

    def take_from(self, lines: bytes, definition: Definition) -> bytes:
        rows = (
            self._row(line, definition, definition.tables[0])
            for line in lines.decode().split("\n")[:-1]
        )
        return "".join(f"{row}\n" for row in rows).encode()

    def _row(self, text: str, definition: Definition, table: TableSchema) -> str:
        if not _may_be_deep(text):
            return text
        fields, places = members(text), {}
        exact = json.loads(fields.pop(EXACT_FIELD, "{}"))
        for column in table.columns:
            value = fields[column.name]
            if column.form in ("json", "jsonb", "text") and _may_be_deep(value):
                texts = self.texts[table.path, column.name]
                value = json.loads(value) if column.form == "text" else value
                texts.append(exact.pop(column.name, value))
                fields[column.name], places[column.name] = "null", len(texts)
        for child in definition.tables:
            if child.parent_path == table.path:
                rows = (self._row(row, definition, child) for row in parts(fields[child.field]))
                fields[child.field] = f"[{','.join(rows)}]"
        fields |= {EXACT_FIELD: _dump(exact), DEEP_FIELD: _dump(places)}
        return "{" + ",".join(f"{_dump(name)}:{value}" for name, value in fields.items()) + "}"


def _may_be_deep(text: str) -> bool:
    return text.count("[") + text.count("{") >= _DEEP


def _dump(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
