"""What `load` accepts as the files that were exported."""

import shutil

import pytest

import tinysearch
from support import edit_json
from tinysearch import InputError, runtime


@pytest.mark.parametrize("load", [tinysearch.load, runtime.load])
def test_a_changed_tokenizer_is_refused_but_not_for_its_line_ends(load, exported, tmp_path):
    path = shutil.copytree(exported.path, tmp_path / "copy") / "tokenizer.json"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert load(path.parent).predict("so great") == load(exported.path).predict("so great")
    edit_json(path, normalizer={"type": "NFC"})
    with pytest.raises(InputError, match=r"tokenizer\.json is not the file that was exported.*--overwrite"):
        load(path.parent)
