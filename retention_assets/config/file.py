"""Reads retention.yaml, and names the line when something in it is wrong."""

import difflib
import os
import re
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from retention_assets.config.document import Document
from retention_assets.config.model import Config
from retention_assets.config.values import Section, shown
from retention_assets.errors import ConfigError


def config_path(path: str | Path | None = None) -> Path:
    return Path(path or os.environ.get("RETENTION_CONFIG") or "retention.yaml")


def load_config(path: str | Path | None = None) -> Config:
    """Read `path`, else `$RETENTION_CONFIG`, else ./retention.yaml."""
    file = config_path(path)
    document = Document(file)
    try:
        config = Config.model_validate(document.read())
    except ValidationError as error:
        raise ConfigError("\n".join(_explain(each, document) for each in error.errors())) from None
    return anchored(config, file.absolute().parent)


def as_config(given: Config | str | Path | None) -> Config:
    """The public functions take a configuration, or its file."""
    return given if isinstance(given, Config) else load_config(given)


def anchored(config: Config, folder: Path) -> Config:
    """A relative directory store lies beside the file, wherever the process was started."""
    url = config.store.url
    if url.value is None or re.search(r"^[\w+.-]+:|://", url.value):
        return config
    directory = folder / os.path.expanduser(url.value)  # noqa: PTH111 (never raises)
    url = url.model_copy(update={"value": directory.as_uri()})
    return config.model_copy(update={"store": config.store.model_copy(update={"url": url})})


def _explain(error: ErrorDetails, document: Document) -> str:
    place = error["loc"]
    known = next((place[:n] for n in range(len(place), 0, -1) if place[:n] in document.lines), ())
    name = ".".join(map(shown, place if error["type"] == "missing" else known))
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
