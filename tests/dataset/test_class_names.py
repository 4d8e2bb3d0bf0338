"""--classes, as people type and save them."""

from pathlib import Path

import pytest

from tinysearch import InputError
from tinysearch.config.settings import Settings
from tinysearch.dataset.class_names import in_words, read_classes

WANTED = {"refund": "wants money back, at once", "no": "", "café:menu": "asks: what is there?"}
LINES = "refund: wants money back, at once\n\nno\ncafé:menu\tasks: what is there?\n"
FILES = {
    "plain.txt": LINES.encode(),
    "windows.txt": LINES.replace("\n", "\r\n").encode("utf-8-sig"),
    "wide.txt": LINES.encode("utf-16"),
    "table.csv": 'Description,Name\n"wants money back, at once",refund\n,no\nasks: what is there?,café:menu\n'.encode(),
    "names.yaml": 'refund: wants money back, at once\nno:\n"café:menu": "asks: what is there?"\n'.encode(),
    "names.json": '{\n\t"refund": "wants money back, at once", "no": "", "café:menu": "asks: what is there?"}'.encode(),
}


def read(value):
    return read_classes(Settings(classes=value).classes)


@pytest.mark.parametrize("name", FILES)
def test_every_file_reads_alike(name):
    Path(name).write_bytes(FILES[name])
    assert read(name) == read(Path(name)) == WANTED


def test_names_and_mappings():
    assert read(WANTED) == WANTED
    assert read("refund, delivery,") == read(["refund", "delivery"]) == {"refund": "", "delivery": ""}


@pytest.mark.parametrize(
    ("value", "phrase"),
    [("classes.txt", "is no file"), ("a1,A1", "more than once"), ("one.txt", "two classes or more")],
)
def test_faults_are_named(value, phrase):
    Path("one.txt").write_text("refund, delivery, complaint")
    with pytest.raises(InputError, match=phrase):
        read(value)


def test_a_name_becomes_words():
    assert [in_words("card_arrival", ""), in_words("lostCard", "gone"), in_words("7", "late")] == [
        "card arrival",
        "lost Card: gone",
        "late",
    ]
    with pytest.raises(InputError, match="'7' says nothing"):
        in_words("7", "")


def test_other_columns_stay_out_of_a_description(tmp_path):
    (path := tmp_path / "classes.csv").write_text(
        "name,owner,description\nrefund,sales,money back\nlate,post,not here\n"
    )
    assert read_classes([str(path)]) == {"refund": "money back", "late": "not here"}
