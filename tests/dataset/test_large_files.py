"""The work of preparing rows is bounded, however long or many their texts are."""

import random
from pathlib import Path

import pytest

from support import FILLER, make_rows, make_tokenizer, write_csv
from tinysearch.config.settings import Settings
from tinysearch.dataset.augment import augment
from tinysearch.pipeline.task_job import prepare_task_job
from tinysearch.problem.rows import characters_in, part_read
from tinysearch.supernet.job import JobConfig
from tinysearch.tokenization import cutting_at, tokenize


def prepare(model, rows, **options):
    data = write_csv(Path("data.csv"), rows)
    return prepare_task_job(Settings(model=str(model), data=data, max_length=16, **options).select(JobConfig))


def lengthened(rows, words):
    rng = random.Random(0)
    return [(" ".join([text, *rng.choices(FILLER, k=words)]), label) for text, label in rows]


def test_altering_splits_each_text_once():
    splits = []

    class Watched(str):
        def split(self):
            splits.append(self)
            return super().split()

    texts = [(Watched(text),) for text, _ in lengthened(make_rows(10, 0), 500)]
    assert len(augment(texts, 40, seed=0)) > 30
    assert len(splits) == len(texts)


def test_altered_rows_stop_at_their_characters():
    texts = [(text,) for text, _ in lengthened(make_rows(50, 0), 100)]
    capped = augment(texts, 200, seed=0, characters=10_000)
    assert capped == augment(texts, 200, seed=0)[: len(capped)]
    assert characters_in(capped[:-1]) < 10_000 <= characters_in(capped)


@pytest.mark.parametrize(("long_text", "is_whole"), [("cut", False), ("max", True)])
def test_only_the_part_that_is_read_is_altered(long_text, is_whole, plain_bert):
    rows = [(f"{text} postscript", label) for text, label in lengthened(make_rows(60, 0), 200)]
    job = prepare(plain_bert, rows, long_text=long_text)
    assert len(job.rows.unlabeled) > 100
    assert any("postscript" in text for (text,) in job.rows.unlabeled) == is_whole
    assert {*job.rows.train.texts} <= {(text,) for text, _ in rows}


@pytest.mark.parametrize("end", ["left", "right"])
def test_the_part_that_is_read_gives_the_same_tokens(end):
    tokenizer = cutting_at(make_tokenizer().backend_tokenizer, 16)
    tokenizer.enable_truncation(16, direction=end)
    ((text, _),) = lengthened(make_rows(1, 0), 200)
    part = text[part_read(tokenizer, in_windows=False)]
    whole_ids, part_ids = tokenize(tokenizer, [(text,), (part,)]).ids
    assert len(part) < len(text)
    assert whole_ids.tolist() == part_ids.tolist()


def test_the_cut_rows_of_a_large_file_are_estimated(plain_bert, capsys):
    short = [(f"{number} {FILLER[0]}", str(number % 2)) for number in range(3000)]
    job = prepare(plain_bert, short + lengthened(make_rows(1000, 0), 400), augment=False)
    assert job.student.rows_cut == pytest.approx(1000, rel=0.1)
    assert job.student.lengths[50] < job.student.lengths[90] == 16
    assert "estimated from 2,000 rows" in capsys.readouterr().err
