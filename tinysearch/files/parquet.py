"""Parquet files and Arrow batches, with Hugging Face's class numbers written as their names."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tinysearch.errors import InputError, first_few
from tinysearch.files.cells import cells_of, with_answers_aligned
from tinysearch.files.records import Reading, Record, distinct_names

BATCH_ROWS = 2048


def read_parquet(path: Path, shards: Sequence[Path]) -> Reading:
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
            with _opened(shard) as file:
                batches = file.iter_batches(BATCH_ROWS, use_threads=False)
                for row in arrow_rows(batches, features_in(file.schema_arrow), shard):
                    yield constants | row

    def records() -> Iterator[Record]:
        for number, row in enumerate(rows(), start=1):
            yield number, cells_of(map(with_answers_aligned(row).get, names), path, number)

    return Reading(names, records())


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
def _opened(path: Path) -> Iterator[Any]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    with path.open("rb") as stream:
        try:
            # Without a buffer, a whole row group is read at once, and that may be the whole file.
            yield ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            raise InputError(f"{path} is a damaged Parquet file ({error}). Fetch or save it again.") from None
