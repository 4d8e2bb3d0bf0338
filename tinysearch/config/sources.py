"""Data that is no file yet: DataFrames, Arrow tables, lists and Hugging Face datasets, written as JSON Lines."""

import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from tinysearch.errors import InputError, first_few
from tinysearch.files.cells import cells_of, typed_cells
from tinysearch.files.folders import TABLE_SUFFIXES
from tinysearch.files.parquet import BATCH_ROWS, arrow_rows, features_in
from tinysearch.files.records import distinct_names
from tinysearch.table import named_split, value_of
from tinysearch.workdir import atomic

_HUB_NAME = re.compile(
    r"(?P<prefix>hf:(//datasets/)?)?(?P<name>(\w[\w.-]*/)?\w[\w.-]*)(:(?P<config>[\w.-]*))?(:(?P<split>[\w.-]+))?"
)
_FILE_SUFFIXES = (*TABLE_SUFFIXES, ".txt", ".gz", ".xls", ".zip")
_INSTALL = "pip install 'tinysearch-nas[datasets]'"


def as_file(source: object, folder: Path, *, split: str, typed: bool = False) -> Path:
    """A path for `read_table`. Anything else is written below `folder`, named by its content.

    `split` chooses from a source that has several, unless a Hub name ends in its own.
    """
    if isinstance(source, str | os.PathLike):
        # Unlike pathlib's, these two accept an unknown user and a name that is too long.
        path = Path(os.path.expanduser(source))  # noqa: PTH111
        hub = _HUB_NAME.fullmatch(source) if isinstance(source, str) and not os.path.lexists(path) else None
        if hub is None or not (hub["prefix"] or _is_no_path(hub["name"])):
            return path
        split = hub["split"] or split
        dataset = _split_of(_load(hub["name"], hub["config"] or None), split, hub["name"])
        return _write(_rows(dataset), folder, f"{hub['name'].rpartition('/')[2][:40]}-{split}", typed)
    if _is(source, "datasets", "DatasetDict"):
        source = _split_of(source, split, "The DatasetDict")
    return _write(_rows(source), folder, f"{type(source).__name__.lower()}-{split}", typed)


def _is_no_path(name: str) -> bool:
    owner, slash, _ = name.partition("/")
    return bool(slash) and not name.lower().endswith(_FILE_SUFFIXES) and not os.path.lexists(owner)


def _load(name: str, config: str | None) -> Any:
    try:
        import datasets
    except ImportError:
        raise InputError(f"{name} is not a file. To load it from the Hugging Face Hub, run: {_INSTALL}") from None
    if int(datasets.__version__.partition(".")[0]) < 4:
        raise InputError(f"datasets {datasets.__version__} can run a dataset's own code. Upgrade it: {_INSTALL}")
    if name == "pandas":
        raise InputError("hf:pandas names the loader of pickled files, which are never read. Give owner/name.")
    try:
        return datasets.load_dataset(name, config)
    except Exception as error:  # the Hub, the network and each format's loader all raise their own
        raise InputError(
            f"{name} is not a file, and loading it from the Hugging Face Hub failed: {str(error).rstrip('.')}. "
            "Check the path, or write the dataset as owner/name, owner/name:config or owner/name:config:split."
        ) from error


def _split_of(splits: Any, split: str, name: str) -> Any:
    if key := split if split in splits else named_split(map(str, splits), split):
        return splits[key]
    raise InputError(
        f"{name} has no split {split!r}, only {first_few([str(each) for each in splits], limit=20)}. "
        "Choose one, as owner/name:config:split or dataset[split]."
    )


def _rows(source: Any) -> Iterable[Mapping[Any, Any]]:
    if _is(source, "datasets", "Dataset"):
        # Not its Arrow table, which still holds the rows that select and filter left out.
        return arrow_rows(source.with_format("arrow").iter(BATCH_ROWS), source.features.to_dict(), "The dataset")
    if _is(source, "pyarrow", "Table"):
        return arrow_rows(source.to_batches(BATCH_ROWS), features_in(source.schema), "The table")
    if _is(source, "pandas", "DataFrame"):
        # A named index is a column that was set aside.
        frame = source.reset_index(allow_duplicates=True) if any(source.index.names) else source
        names = distinct_names(frame.columns)
        return (dict(zip(names, row, strict=True)) for row in frame.itertuples(index=False, name=None))
    if not isinstance(source, list | tuple):
        raise InputError(
            f"Cannot read data from a {type(source).__name__}. Give a path, a pandas DataFrame, a Hugging Face "
            "Dataset or its name, a pyarrow Table, or a list of dicts or of strings."
        )
    kind = str if source and isinstance(source[0], str) else Mapping
    for index, item in enumerate(source):
        if not isinstance(item, kind):
            raise InputError(f"Item {index} of the list is a {type(item).__name__}. Give all dicts, or all strings.")
    return ({"text": item} for item in source) if kind is str else source


def _is(source: object, module: str, name: str) -> bool:
    """Without importing the module: if it is not loaded, no such object exists."""
    return isinstance(source, getattr(sys.modules.get(module), name, ()))


def _write(rows: Iterable[Mapping[Any, Any]], folder: Path, name: str, typed: bool) -> Path:
    """Write rows as cells, so that equal content has equal bytes. Rows that will be written out again stay `typed`."""
    digest, as_cells = hashlib.sha256(), typed_cells if typed else cells_of
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryFile(dir=folder) as spool:
            for number, row in enumerate(rows, start=1):
                cells = map(value_of, as_cells(row.values(), name, number))
                line = json.dumps(dict(zip(map(str, row), cells, strict=True))).encode() + b"\n"
                digest.update(line)
                spool.write(line)
            if not spool.tell():
                raise InputError(f"The data ({name}) has no rows. Give at least one example.")
            path = folder / digest.hexdigest()[:16] / f"{name}.jsonl"
            if not path.is_file():
                spool.seek(0)
                with atomic(path) as staging, staging.open("wb") as out:
                    shutil.copyfileobj(spool, out)
    except OSError as error:
        raise InputError(f"Cannot write the data below {folder}: {error.strerror}. Give another --workdir.") from None
    return path
