"""Parquet files and Arrow batches, with Hugging Face's class numbers written as their names."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tinysearch.errors import InputError, first_few
from tinysearch.files.limits import CELL_BYTES, ROW_BYTES, require_modest_unpacking
from tinysearch.files.records import Reading, Request, distinct_names

BATCH_ROWS, _DELTA_ROWS = 2048, 16


def read_parquet(path: Path, shards: Sequence[Path], request: Request) -> Reading:
    """`path` is the one file, or the folder that holds the shards."""

    def partition(shard: Path) -> dict[str, str]:
        # Spark and pandas move a partitioning column into folder names, such as label=spam.
        pairs = (part.partition("=") for part in shard.relative_to(path).parts[:-1])
        return {key: unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for key, sign, value in pairs if sign}

    def names_in(shard: Path) -> tuple[str, ...]:
        with _opened(shard) as file:
            return tuple(dict.fromkeys([*distinct_names(file.schema_arrow.names), *partition(shard)]))

    names = names_in(shards[0])
    if odd := next((shard for shard in shards[1:] if set(names_in(shard)) != set(names)), None):
        raise InputError(
            f"{odd} has the columns {first_few(names_in(odd))}, but {shards[0].name} has {first_few(names)}. "
            "Keep only the shards of one table in the folder, or name one file."
        )

    def rows() -> Iterator[Mapping[str, Any]]:
        for shard in shards:
            constants = partition(shard)
            _require_modest_size(shard)
            with _opened(shard) as file:
                batches = file.iter_batches(BATCH_ROWS, use_threads=False)
                for row in arrow_rows(batches, features_in(file.schema_arrow), shard):
                    yield constants | row

    numbered = enumerate(rows(), start=1)
    return Reading(names, ((number, request.cells(map(row.get, names), path, number)) for number, row in numbered))


def _require_modest_size(path: Path) -> None:
    """Text that repeats is stored once, so it is measured as a dictionary, before any row is spelt out."""
    with _opened(path) as file:
        columns, metadata = list(file.schema), file.metadata
    groups = [metadata.row_group(each) for each in range(metadata.num_row_groups)]
    chunks = [(column, group.column(at)) for group in groups for at, column in enumerate(columns)]
    size, total = path.stat().st_size, ROW_BYTES * metadata.num_rows
    total += sum(chunk.num_values * max(column.length, CELL_BYTES) for column, chunk in chunks)
    require_modest_unpacking(total + sum(chunk.total_uncompressed_size for _, chunk in chunks), size, path)
    texts = {column.path for column, chunk in chunks if column.physical_type == "BYTE_ARRAY"}
    # These cannot be read as a dictionary. Each may repeat the one before, so few are read at a time.
    deltas = {column.path for column, chunk in chunks if any("DELTA" in each for each in chunk.encodings)}
    for name in sorted(texts):
        with _opened(path, read_dictionary=None if name in deltas else [name]) as file:
            for batch in file.iter_batches(_DELTA_ROWS if name in deltas else 2**16, columns=[name], use_threads=False):
                require_modest_unpacking(total := total + sum(map(_text_bytes, batch.columns)), size, path)


def _text_bytes(array: Any) -> int:
    from pyarrow import compute, types

    if types.is_dictionary(array.type):
        return compute.sum(compute.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if types.is_struct(array.type):
        return sum(map(_text_bytes, array.flatten()))
    return _text_bytes(array.values) if types.is_nested(array.type) else int(array.nbytes)


def features_in(schema: Any) -> Mapping[str, Any]:
    """The features that `datasets` stores in an Arrow schema."""
    try:
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except (TypeError, KeyError, ValueError, RecursionError):
        return {}


def arrow_rows(batches: Iterable[Any], features: Mapping[str, Any], source: object) -> Iterator[dict[str, Any]]:
    for batch in batches:
        columns = []
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            values, classes = column.to_pylist(), _class_names(features.get(name))
            columns.append(_named(values, classes, f"{source}, column {name!r}") if classes else values)
        names = distinct_names(batch.schema.names)
        yield from (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))


def _class_names(feature: object) -> list[str]:
    if isinstance(feature, list) and feature:
        return _class_names(feature[0])
    if not isinstance(feature, dict):
        return []
    if feature.get("_type") == "ClassLabel":
        return list(feature.get("names") or ())
    return _class_names(feature.get("feature"))


def _named(value: Any, classes: list[str], place: str) -> Any:
    if isinstance(value, list):
        return [_named(each, classes, place) for each in value]
    if type(value) is not int:
        return value
    if not -1 <= value < len(classes):
        raise InputError(
            f"{place} holds the class {value}, but its features name only {len(classes)}: {first_few(classes)}. "
            "Correct the features, or cast the column to plain integers."
        )
    return "" if value == -1 else classes[value]


@contextmanager
def _opened(path: Path, read_dictionary: list[str] | None = None) -> Iterator[Any]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    with path.open("rb") as stream:
        try:
            # Without a buffer, a whole row group is read at once, and that may be the whole file.
            yield ParquetFile(stream, buffer_size=2**20, pre_buffer=False, read_dictionary=read_dictionary)
        except MemoryError:
            raise
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            raise InputError(f"{path} is a damaged Parquet file ({error}). Fetch or save it again.") from None
