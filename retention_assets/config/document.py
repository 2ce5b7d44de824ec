"""The YAML of a configuration, refused wherever it would not mean what it seems to say."""

import re
import unicodedata
from pathlib import Path
from typing import Any, cast

import yaml

from retention_assets.config.values import shown
from retention_assets.errors import ConfigError

_Place = tuple[str | int, ...]
_MAX_VALUES = 100_000

LOOKALIKES = re.compile(r"[\xa0\xad\u2000-\u200f\u2018-\u201f\u202a-\u202f\u2060\u3000\ufeff]")
"""Odd spaces, invisible marks and curly quotes: what a word processor or a web page slips in."""


class Document:
    """Keeps every scalar as text for the model to read, so `on`, `010` and `1:30` stay as typed."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.lines: dict[_Place, int] = {}
        """Where each value that has been read stands."""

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
        """In a rule, one of these can make a comparison true that reads as false."""
        for number, line in enumerate(text.removeprefix("\ufeff").splitlines(), 1):
            if found := LOOKALIKES.search(re.sub(r"(^| )#.*", "", line)):
                raise self.error(
                    number,
                    f"there is a {unicodedata.name(found[0]).lower()} in column {found.end()}. "
                    "Retype it as a plain space or quote; if it is meant, "
                    f"write \\u{ord(found[0]):04x} between double quotes.",
                )

    def _value(self, node: yaml.Node, place: _Place) -> Any:
        line = self.lines.setdefault(place, node.start_mark.line + 1)
        if len(self.lines) > _MAX_VALUES:
            raise self.error(line, f"the file holds more than {_MAX_VALUES:,} values.")
        if not node.tag.startswith("tag:yaml.org,2002:"):
            raise self.error(line, "put quotes round a value that starts with `!`.")
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*place, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place)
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

    def _mapping(self, node: yaml.MappingNode, place: _Place) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, item in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise self.error(line, "a key must be plain text. Write a variable as {env: NAME}.")
            if key.value in own:
                raise self.error(line, f"`{shown(key.value)}` is given twice. Keep one.")
            self.lines[*place, key.value] = line
            value = self._value(item, (*place, key.value))
            if key.tag.endswith(":merge") and isinstance(value, dict):
                merged |= value
            else:
                own[key.value] = value
        return {name: value for name, value in (merged | own).items() if value is not None}
