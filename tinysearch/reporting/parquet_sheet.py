"""Records as a Parquet file, whose types are known only once the last of them has been seen."""

import itertools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from tinysearch.files.parquet import BATCH_ROWS


def write_parquet(path: Path, records: Iterable[dict[str, Any]]) -> None:
    """Keep the records on disk meanwhile. A column whose values have no one type is written as text."""
    kinds: dict[str, Any] = {}
    with TemporaryFile("w+", encoding="ascii", dir=path.parent) as spool:
        rest = iter(records)
        while batch := list(itertools.islice(rest, BATCH_ROWS)):
            kinds = {name: _widened(kinds.get(name, pa.null()), [row[name] for row in batch]) for name in batch[0]}
            spool.write(json.dumps(batch) + "\n")
        # Parquet cannot store an object with no fields.
        mixed = {name for name, kind in kinds.items() if kind is None or "struct<>" in str(kind)}
        schema = pa.schema(
            [(name, pa.string() if name in mixed or kind == pa.null() else kind) for name, kind in kinds.items()]
        )
        spool.seek(0)
        with parquet.ParquetWriter(path, schema) as writer:
            for line in spool:
                rows = [row | {name: _as_text(row[name]) for name in mixed} for row in json.loads(line)]
                writer.write_table(pa.Table.from_pylist(rows, schema))


def _widened(kind: Any, values: Sequence[Any]) -> Any:
    """Give the type that holds these values and those of an earlier kind, or None if there is none."""
    if kind is None:
        return None
    try:
        both = [pa.schema([("", each)]) for each in (kind, pa.array(values).type)]
        return pa.unify_schemas(both, promote_options="permissive").field(0).type
    except (pa.ArrowException, OverflowError, UnicodeError):
        return None


def _as_text(value: Any) -> str | None:
    text = value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text and text.encode(errors="backslashreplace").decode()
