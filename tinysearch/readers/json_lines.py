"""JSON Lines: one object on each line, whose keys are the columns."""

import json
from pathlib import Path

from tinysearch.errors import InputError
from tinysearch.readers.tables import Table

_CURE = 'Write one whole object on each line, such as {"text": "a fine film", "label": "good"}.'
# Numbers keep their spelling. NaN is how Python writes a missing value.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)


def read_json_lines(text: str, path: Path) -> Table:
    positions: dict[str, int] = {}
    rows, lines = [], []
    # Not splitlines(), which also breaks at characters that a JSON string may hold.
    for line, source in enumerate(text.split("\n"), start=1):
        if source.strip():
            record = _parse(source, f"{path}, line {line}")
            cells = {positions.setdefault(key.strip(), len(positions)): _cell(value) for key, value in record}
            rows.append([cells.get(position, "") for position in range(len(positions))])
            lines.append(line)
    for row in rows:
        row.extend([""] * (len(positions) - len(row)))
    return Table(tuple(positions), rows, lines)


def _parse(source: str, place: str) -> list[tuple[str, object]]:
    try:
        # Files that were joined end to end each bring their byte order mark.
        record = _DECODER.decode(source.removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        raise InputError(f"{place} is not valid JSON ({error.msg}: column {error.colno}). {_CURE}") from None
    except RecursionError:
        raise InputError(f"{place} is nested too deeply. {_CURE}") from None
    if not isinstance(record, dict):
        raise InputError(f"{place} is not a JSON object. {_CURE}")
    return list(record.items())


def _cell(value: object) -> str:
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    # Half of an escaped emoji is valid JSON, but no tokenizer accepts it.
    return text.encode(errors="replace").decode().strip()
