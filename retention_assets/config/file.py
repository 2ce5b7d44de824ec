"""Reads retention.yaml, and names the line when something in it is wrong.

PyYAML reports bad syntax, and pydantic bad values. The checks added here are for text that both
would accept with another meaning than its author's, since that could purge the wrong rows.
"""

import difflib
import os
import re
import unicodedata
from pathlib import Path
from typing import Any, cast

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from retention_assets.config.model import Config
from retention_assets.config.values import Section, shown
from retention_assets.errors import ConfigError

_KeyPath = tuple[str | int, ...]
_MAX_VALUES = 100_000

LOOKALIKES = re.compile(r"[\xa0\xad\u2000-\u200f\u2018-\u201f\u202a-\u202f\u2060\u3000\ufeff]")
"""Unusual spaces, invisible marks and curly quotes, as pasted from a document or a web page."""


def config_path(path: str | Path | None = None) -> Path:
    return Path(path or os.environ.get("RETENTION_CONFIG") or "retention.yaml")


def load_config(path: str | Path | None = None) -> Config:
    """Read `path`, else `$RETENTION_CONFIG`, else ./retention.yaml."""
    file = config_path(path)
    document = _YamlFile(file)
    try:
        config = Config.model_validate(document.read())
    except ValidationError as error:
        raise ConfigError("\n".join(_explain(each, document) for each in error.errors())) from None
    return anchored(config, file.absolute().parent)


def as_config(given: Config | str | Path | None) -> Config:
    """The public functions take a configuration, or its file."""
    return given if isinstance(given, Config) else load_config(given)


def anchored(config: Config, folder: Path) -> Config:
    """Resolves a relative directory against `folder`, not the working directory."""
    for name, section in (("store", config.store), ("parquet", config.parquet)):
        if not section or not section.url.value or re.search(r"^[\w+.-]+:|://", section.url.value):
            continue
        directory = folder / os.path.expanduser(section.url.value)  # noqa: PTH111 (never raises)
        url = section.url.model_copy(update={"value": directory.as_uri()})
        config = config.model_copy(update={name: section.model_copy(update={"url": url})})
    return config


class _YamlFile:
    """Keeps every scalar as text for the model to read, so `on`, `010` and `1:30` stay as typed."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.lines: dict[_KeyPath, int] = {}
        """The line of each value read so far."""

    def read(self) -> Any:
        try:
            content = self.file.read_bytes()
            loader = yaml.SafeLoader(content)
            self._refuse_lookalikes(loader.buffer)
            root = loader.get_single_node()
            return self._value(root, ()) if root else {}
        except OSError as error:
            raise ConfigError(
                f"Cannot read {self.file}: {error.strerror}. Name the file with --config "
                "or RETENTION_CONFIG, or write one with `retention init`."
            ) from None
        except yaml.reader.ReaderError as error:
            # The position counts characters if the bytes could be decoded, and else bytes.
            text = content.decode("utf-8" if error.encoding == "unicode" else "ascii", "replace")
            line = text[: error.position].count("\n") + 1
            raise self.error(line, f"{error.reason}. Save the file as UTF-8 text.") from None
        except yaml.MarkedYAMLError as error:
            # The error's own text quotes the line, which may hold a password.
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            began = error.context_mark
            context = f" ({error.context} from line {began.line + 1})" if began else ""
            problem = re.sub(r" '[\w!-]{2,}'", "", error.problem or "")
            advice = (
                "Use spaces and no tabs, and quote a value that holds `: ` or starts with a sign."
            )
            raise self.error(line, f"{problem}{context}. {advice}") from None
        except RecursionError:
            raise self.error(1, "the file nests too deeply, or refers to itself.") from None

    def error(self, line: int, problem: str) -> ConfigError:
        return ConfigError(f"{self.file}, line {line}: {problem}")

    def _refuse_lookalikes(self, text: str) -> None:
        """With a no-break space in it, `state <> 'in progress'` would make every row final."""
        for number, line in enumerate(text.removeprefix("\ufeff").splitlines(), 1):
            if found := LOOKALIKES.search(re.sub(r"(^| )#.*", "", line)):
                raise self.error(
                    number,
                    f"there is a {unicodedata.name(found[0]).lower()} in column {found.end()}. "
                    "Retype it as a plain space or quote; if it is meant, "
                    f"write \\u{ord(found[0]):04x} between double quotes.",
                )

    def _value(self, node: yaml.Node, keys: _KeyPath) -> Any:
        line = self.lines.setdefault(keys, node.start_mark.line + 1)
        if len(self.lines) > _MAX_VALUES:
            raise self.error(line, f"the file holds more than {_MAX_VALUES:,} values.")
        if not node.tag.startswith("tag:yaml.org,2002:"):
            raise self.error(line, "put quotes around a value that starts with `!`.")
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*keys, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, keys)
        return self._scalar(cast(yaml.ScalarNode, node), line)

    def _scalar(self, node: yaml.ScalarNode, line: int) -> Any:
        typed = (node.start_mark.buffer or "")[node.start_mark.pointer : node.end_mark.pointer]
        if node.style != "|" and re.search(r"--(?!.*\\n).*\n[ \t]*\S", typed):
            raise self.error(
                line,
                "YAML joins these lines, so the `--` comment would swallow the rest. "
                "Start the value with `|` to keep them apart.",
            )
        if re.fullmatch(r"[1-9]\d{0,2}\.000", typed):
            raise self.error(line, f"{typed} may be {typed[:-4]} or {typed[:-4]}000. Write which.")
        # A blank stays "", so that a rule left empty is an error and not "every row".
        if node.value and node.tag.endswith(":null"):
            return None
        return node.value.strip() if node.style in ("|", ">") else node.value

    def _mapping(self, node: yaml.MappingNode, keys: _KeyPath) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, item in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise self.error(line, "a key must be plain text. Write a variable as {env: NAME}.")
            if key.value in own:
                raise self.error(line, f"`{shown(key.value)}` is given twice. Keep one.")
            self.lines[*keys, key.value] = line
            value = self._value(item, (*keys, key.value))
            if key.tag.endswith(":merge") and isinstance(value, dict):
                merged |= value
            else:
                own[key.value] = value
        return {name: value for name, value in (merged | own).items() if value is not None}


def _explain(error: ErrorDetails, document: _YamlFile) -> str:
    keys = error["loc"]
    known = next((keys[:n] for n in range(len(keys), 0, -1) if keys[:n] in document.lines), ())
    name = ".".join(map(shown, keys if error["type"] == "missing" else known))
    if not name:
        return f"{document.file}: {_problem(error)}"
    return str(document.error(document.lines.get(known, 1), f"{name}: {_problem(error)}"))


def _problem(error: ErrorDetails) -> str:
    match error["type"]:
        case "extra_forbidden":
            return f"unknown key. {_suggestion(str(error['loc'][-1]))}"
        case "missing":
            return "this key is required."
        case kind if kind == "string_too_short" or error["input"] == "":
            return "the value is empty. Fill it in, or remove the key."
        case "model_type" | "dict_type":
            return "expected `key: value` lines, with a space after each colon."
    return error["msg"].removeprefix("Value error, ") + "."


def _suggestion(key: str) -> str:
    keys = {name for section in Section.__subclasses__() for name in section.model_fields}
    if ":" in key:
        return "Put a space after the colon."
    if key in keys:
        return "It belongs in another section: check its indentation."
    close = difflib.get_close_matches(key.lower(), keys, n=1)
    return f"Did you mean `{close[0]}`?" if close else "Remove it."
