"""--classes: names, each with any description, as given or in a file."""

import re
from collections.abc import Sequence
from pathlib import Path

import yaml

from tinysearch.errors import InputError, first_few
from tinysearch.files.formats import read_table
from tinysearch.files.text_files import TextFile
from tinysearch.table import name_key

_NAME_COLUMNS = ("name", "class", "label", "category", "intent")
_TABLES = (".csv", ".tsv", ".xlsx", ".jsonl", ".parquet")
_NESTED = (".json", ".yaml", ".yml")
_FORM = "Write one class a line, as `name` or `name: description`."


def read_classes(given: Sequence[str]) -> dict[str, str]:
    """Each class's description, which may be empty, in the order given. A single entry is a file."""
    entries = _from_file(Path(given[0])) if len(given) == 1 else list(map(_entry, given))
    entries = [(name.strip(), description.strip()) for name, description in entries if name.strip()]
    names = [name.casefold() if len(name) > 1 else name for name, _ in entries]
    if repeated := [name for at, name in enumerate(names) if name in names[:at]]:
        raise InputError(f"--classes names {first_few(repeated)} more than once. Keep one of each.")
    if given and len(entries) < 2:
        raise InputError(f"--classes needs two classes or more, and has {first_few(names) or 'none'}. {_FORM}")
    return dict(entries)


def in_words(name: str, description: str) -> str:
    """The text that stands for a class. A code such as 7 says nothing of it."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_/.:-]+", " ", name).strip() if re.search(r"[^\W\d_]", name) else ""
    if not (words or description):
        raise InputError(f"--classes: {name!r} says nothing of its class. Describe it. {_FORM}")
    return ": ".join(filter(None, (words, description)))


def _entry(line: str) -> tuple[str, str]:
    name, description, *_ = *re.split(r":\s|:$|\t", line.strip(), maxsplit=1), ""
    return name, description


def _from_file(path: Path) -> list[tuple[str, str]]:
    if not path.is_file():
        raise InputError(f"--classes: {str(path)!r} is no file. Give a file, or several names, as in refund,delivery.")
    if path.suffix.lower() in _TABLES:
        table = read_table(path, header_names={*_NAME_COLUMNS, "description"})
        keys = list(map(name_key, table.names))
        first = next((keys.index(key) for key in _NAME_COLUMNS if key in keys), 0)
        others = [at for at in range(len(keys)) if at != first and keys[at] not in ("id", "index")]
        others = [keys.index("description")] if "description" in keys else others
        if table.has_header and keys[first] not in _NAME_COLUMNS:
            raise InputError(f"{path} has no column called name or class. Begin it with the header name,description.")
        return [(row[first], " ".join(row[at] for at in others)) for row in table.rows]
    text = TextFile(path).read()
    if path.suffix.lower() not in _NESTED:
        return list(map(_entry, text.splitlines()))
    try:
        # This loader keeps names such as `no` and 007 as they are written.
        content = yaml.load(text.expandtabs(), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        content = None
    if isinstance(content, dict) and all(isinstance(each, str) for each in content.values()):
        return list(content.items())
    if isinstance(content, list) and all(isinstance(each, str) for each in content):
        return list(map(_entry, content))
    raise InputError(f"{path} must hold a list of names, or an object that gives each name its description.")
