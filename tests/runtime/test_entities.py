"""Taggers decode the likeliest valid sequence of tags, in Python and on the web page."""

import json
import re
import shutil
import subprocess
from dataclasses import asdict
from importlib import resources
from itertools import product

import numpy as np
import pytest

from support import required
from tinysearch.runtime.arrays import ragged
from tinysearch.tasks import TaskSpec, task_for
from tinysearch.tasks.examples import Examples
from tinysearch.tasks.spec import TaskConfig

# Each scheme's tags, and the pattern of its valid sequences.
SCHEMES = {
    "BIOES": ("O B-a I-a E-a S-a B-b E-b", r"(O |S-a |B-a (I-a )*E-a |B-b E-b )*"),
    "BILOU": ("B-a I-a L-a O U-a", r"(O |U-a |B-a (I-a )*L-a )*"),
    "IOB2": ("O B-a I-a B-b I-b", r"(O |B-a (I-a )*|B-b (I-b )*)*"),
    "IO": ("O I-a I-b", ".*"),
    "IOB1": ("O B-a I-a I-b", ".*"),
    "IOE": ("O I-a E-a", ".*"),
    "BMES": ("O B-a M-a E-a S-a", ".*"),
}


def tagger(scheme):
    return task_for(
        TaskSpec("tagging", "entity_f1", tuple(SCHEMES[scheme][0].split()), windows=True, strict_tags=scheme == "IOB2")
    )


def lines_of(logits, starts):
    return np.float32(
        [[0] * (2 + len(logits[0])), *([at, at + 1, *row] for at, row in zip(starts, logits, strict=True))]
    )


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_likeliest_valid_sequence_is_scored_and_served(scheme):
    task, rng = tagger(scheme), np.random.default_rng(0)
    classes, texts = np.array(task.spec.classes), [("w w w w",)]
    paths = product(range(len(classes)), repeat=4)
    valid = np.array([path for path in paths if re.fullmatch(SCHEMES[scheme][1], " ".join(classes[[*path]]) + " ")])
    for logits in rng.normal(size=(30, 4, len(classes))):
        best, outputs = valid[logits[range(4), valid].sum(1).argmax()], ragged([lines_of(logits, range(0, 8, 2))])
        wanted, got = task.findings(outputs, task.targets(texts, [json.dumps(classes[best].tolist())]))
        assert task.imitating(texts, outputs)[0].tags == classes[best].tolist()
        served = {(span.label, span.start // 2, span.end // 2, 0) for span in task.decode(texts, outputs)[0].spans}
        assert wanted == got == served


def test_the_pieces_of_a_word_may_repeat_the_tag_that_ends_an_entity():
    lines = lines_of(np.eye(7)[[1, 3, 3, 3, 3]], [0, 2, 3, 4, 5])
    assert [span.text for span in tagger("BIOES").decode([("a U.S.",)], ragged([lines]))[0].spans] == ["a U.S."]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_page_chooses_the_same_tags(scheme, tmp_path):
    node, task, rng = required(shutil.which("node"), "Install Node.js."), tagger(scheme), np.random.default_rng(0)
    shutil.copytree(resources.files("tinysearch.exporting") / "page", tmp_path, dirs_exist_ok=True)
    (tmp_path / "package.json").write_text('{"type": "module"}')
    # The page borrows this file from npm, and choosing tags needs nothing of it.
    (tmp_path / "tokenizers.js").write_text("export class ReplaceNormalizer {}")
    rows, wanted = [], []
    for count in rng.integers(1, 9, 60):
        logits, gaps = rng.normal(size=(count, len(task.spec.classes))), rng.integers(1, 3, count)
        starts = gaps.cumsum()
        rows.append([logits.tolist(), [False, *(gaps[1:] == 1).tolist()]])
        wanted.append(task._read(np.column_stack([starts, starts + 1]), lines_of(logits, starts)))
    code = f"""import {{ validTags }} from "./answers.js";
const [goal, rows] = {json.dumps([asdict(task.spec), rows])};
console.log(JSON.stringify(rows.map((row) => validTags(goal, ...row).map((tag) => goal.classes[tag]))));"""
    printed = subprocess.check_output([node, "--input-type=module"], input=code, cwd=tmp_path, text=True)
    assert json.loads(printed) == wanted


@pytest.mark.parametrize(("tags", "is_strict"), [("B-a I-a B-a", True), ("I-a I-a B-a", False), ("O I-a O", False)])
def test_only_labels_that_always_mark_a_beginning_make_it_a_rule(tags, is_strict):
    known = Examples([("w w w",)], [json.dumps(tags.split())])
    assert tagger("IO").specify(known, None, TaskConfig()).strict_tags == is_strict
