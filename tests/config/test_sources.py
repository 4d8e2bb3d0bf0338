"""Objects and dataset names become files that read like any other."""

import sys
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tinysearch.config.sources import as_file
from tinysearch.errors import InputError
from tinysearch.files.formats import read_table

COLUMNS = {"text": ["NA", "two\r\nlines é"], "label": ["no", "yes"]}
ROWS = [["NA", "no"], ["two\r\nlines é", "yes"]]
FRAME = pd.DataFrame(COLUMNS)
FEATURES = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["no", "yes"]))
DATASET = datasets.Dataset.from_dict({**COLUMNS, "label": [0, 1]}, FEATURES)


@pytest.fixture
def read(tmp_path):
    return lambda source, split="train": read_table(as_file(source, tmp_path / "w", split=split), header_names=set())


@pytest.mark.parametrize(
    "source",
    [
        FRAME,
        FRAME.set_index("text"),
        FRAME.to_dict("records"),
        pa.table(COLUMNS),
        DATASET,
        DATASET.data.table,
        DATASET.select([1, 0, 1]).select([1, 2]).with_format("numpy"),
        datasets.DatasetDict(train=DATASET, test=DATASET.select([0])),
    ],
)
def test_objects_give_their_rows(read, source):
    table = read(source)
    assert (table.names, table.rows) == (("text", "label"), ROWS)


def test_awkward_values_survive(read):
    frame = pd.DataFrame([[1, np.array([1, 2]), pd.NA], ["a", [np.nan], np.True_]], columns=[0, "x", "x"])
    assert read(frame).names == ("0", "x", "x (column 3)")
    assert read(frame).rows == [["1", "[1, 2]", ""], ["a", "[null]", "true"]]
    assert read(["one", ""]).rows == [["one"], [""]]
    assert read([{"data": [{"a": 1}]}]).rows == [['[{"a": 1}]']]


def test_the_path_follows_the_content(tmp_path):
    first, again, other = (as_file(frame, tmp_path, split="train") for frame in (FRAME, FRAME.copy(), FRAME[::-1]))
    assert first == again != other
    assert sorted(path for path in tmp_path.rglob("*") if path.is_file()) == sorted([first, other])


@pytest.mark.parametrize("name", ["here/train", "owner/train.csv", "train", "a/b/c", "./a/b", Path("owner/name")])
def test_paths_stay_paths(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "datasets", None)
    (tmp_path / "here").mkdir()
    assert as_file(name, tmp_path, split="train") == Path(name)


def test_a_name_is_loaded_by_datasets(read, tmp_path, monkeypatch):
    # load_dataset takes a local folder of that name for the Hub's repository.
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    (repository := tmp_path / "owner" / "films").mkdir(parents=True)
    DATASET.to_parquet(repository / "train.parquet")
    DATASET.select([1]).to_parquet(repository / "test.parquet")
    assert read("hf:owner/films").rows == ROWS
    assert read("hf:owner/films", "test").rows == read("hf:owner/films:default:test").rows == ROWS[1:]
    with pytest.raises(InputError, match="no split 'validation', only 'train', 'test'"):
        read("hf:owner/films", "validation")
    with pytest.raises(InputError, match=r"Hub failed.*'other'"):
        read("hf:owner/films:other")


def test_a_name_needs_the_extra(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(InputError, match=r"pip install 'tinysearch-nas\[datasets\]'"):
        read("owner/films:config")


@pytest.mark.parametrize(
    ("source", "message"),
    [(3, "from a int"), ([], "no rows"), (FRAME[:0], "no rows"), (["a", {"text": "b"}], "Item 1 of the list")],
)
def test_other_things_are_refused(read, source, message):
    with pytest.raises(InputError, match=message):
        read(source)
