"""No model is scored on a row that it, or an export before it, learnt from."""

import json
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinysearch
from support import FILLER, make_rows, write_csv
from tinysearch.dataset.lots import KeptApart, contents_of
from tinysearch.dataset.splits import split_examples
from tinysearch.errors import InputError
from tinysearch.problem.corpus import held_out_rows, open_corpus
from tinysearch.problem.records import ROWS, Rows
from tinysearch.supernet.records import Supernet
from tinysearch.tasks import Examples
from tinysearch.workdir import Workdir, read_record


def examples(texts):
    return Examples([(text,) for text in texts], [str(len(text) % 2) for text in texts])


def numbered(*bounds):
    return [f"row {number}" for number in range(*bounds)]


def split(rows, *earlier, seed=0, valid=None, test=None):
    exports = {f"export-{place}": each.kept_apart for place, each in enumerate(earlier)}
    return split_examples(rows, valid=valid, test=test, seed=seed, exports=exports)


def stored_rows(workdir="tinysearch-run"):
    return read_record(Supernet.required(Workdir(Path(workdir))).problem_folder / ROWS, Rows, "")


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.booleans(), st.sampled_from([0, 0.2]), st.sampled_from([0, 0.02]), st.booleans())
def test_no_generation_is_tested_on_what_an_earlier_one_learnt(seed, has_groups, related, changed, has_unlabelled):
    rng, rows, gone, learnt, earlier = random.Random(seed), [], [], set(), []
    for generation in range(4):
        # Some labels are corrected, and rows that were deleted a generation ago come back.
        rows = [(text, "a" if rng.random() < changed else label, group) for text, label, group in rows]
        back, gone = gone, [row for row in rows if rng.random() < changed * (generation % 2)]
        rows = [row for row in rows if row not in gone] + back
        for number in range(80):
            stem = rng.choice(rows)[0] if rows and rng.random() < related else ""
            label = "rare" if rng.random() < 0.01 else rng.choice("ab")
            rows.append((f"{stem} g{generation}n{number}x{seed}", label, f"author {rng.randrange(150)}"))
        texts, labels, groups = map(list, zip(*rows, strict=True))
        data = Examples([(text,) for text in texts], labels, groups if has_groups else None)
        try:
            splits = split(data, *earlier[-2:], seed=rng.randrange(3))
        except InputError as error:
            if earlier and (changed or has_unlabelled or has_groups or related) and "Give --test" in str(error):
                return
            raise
        learnt |= {text for (text,) in splits.train.texts + splits.valid.texts}
        assert not [text for (text,) in splits.test.texts if text in learnt]
        assert has_groups or changed or not [1 for (text,) in splits.test.texts for each in learnt if each in text]
        if has_unlabelled and not related:
            splits = replace(splits, kept_apart=splits.kept_apart.with_unlabelled_rows())
            soon = [(f" g{generation + 1}n{number}x{seed}",) for number in range(80)]
            job = Rows(splits.train, splits.valid, splits.test, [], 0, kept_apart=splits.kept_apart)
            learnt |= {text for (text,) in job.learnable(soon)}
        earlier = [*earlier, splits] if seed % 2 else [splits]


def in_classes(count, classes):
    return Examples([(text,) for text in numbered(count)], [f"class {row % classes}" for row in range(count)])


def test_every_class_keeps_its_test_rows_through_the_generations():
    last = split(in_classes(1540, 77))
    for count, classes in ((1540, 77), (1700, 77), (2400, 77)):
        last = split(in_classes(count, classes), last, seed=count)
        assert min(Counter(last.test.labels)[f"class {each}"] for each in range(classes)) >= count // 770


def test_a_class_that_would_have_no_test_row_asks_for_test():
    rows = in_classes(1540, 77)
    with pytest.raises(InputError, match="or start --data with its rows unchanged"):
        split(rows.take(range(1, 1540)), split(rows))


@pytest.mark.parametrize("is_named", [True, False])
def test_a_file_of_groups_is_retrained_as_it_grows(is_named):
    def pairs(queries):
        texts = [(f"query {at}", f"passage {at} {place} .") for at in range(queries) for place in range(2 + at % 4)]
        return Examples(texts, [str(row % 2) for row in range(len(texts))], [q for q, _ in texts] if is_named else None)

    first = split(pairs(200))
    assert split(pairs(200), first).test == first.test
    later = split(pairs(300), first).test
    assert len(later) > 90
    assert {query for query, _ in later.texts}.isdisjoint(query for query, _ in first.train.texts + first.valid.texts)


def test_classes_of_one_row_do_not_stop_retraining():
    rows = Examples([(text,) for text in numbered(1000)], ["a", "b"] * 495 + numbered(10))
    for seed in range(10):
        first = split(rows, seed=seed)
        assert split(rows, first).test == first.test


def test_a_file_with_few_related_rows_may_be_changed_in_any_way():
    texts = numbered(1000) + [f"{text} again" for text in numbered(30)]
    first = split(examples(texts))
    second = split(examples((texts[5:] + numbered(1000, 1500))[::-1]), first, seed=7)
    assert len({*first.test.texts} & {*second.test.texts}) > 0.85 * len(first.test)
    assert 120 < len(second.test) < 180


def test_a_file_with_many_related_rows_may_gain_rows_and_have_labels_corrected():
    texts = numbered(1000) + [f"{text} again" for text in numbered(600)]
    first, grown = split(examples(texts)), examples(texts + numbered(1000, 1200))
    assert len(split(replace(grown, labels=["0"] * 100 + grown.labels[100:]), first).test) > 140
    with pytest.raises(InputError, match="export-0 may have learnt"):
        split(examples(texts[1:]), first)


def test_a_learnt_row_that_returns_in_another_group_is_not_a_test_row():
    old = numbered(300)
    first = split(replace(examples(old), groups=old))
    texts = old + [text.upper() for text in old]
    second = split(replace(examples(texts), groups=numbered(600)), first)
    assert contents_of(second.test.texts) <= contents_of(first.test.texts)


def test_test_rows_are_asked_for_where_no_rule_vouches():
    rows, test = examples(numbered(300)), examples(numbered(300, 340))
    grouped = split(replace(rows, groups=numbered(300)))
    for earlier in ([split(rows, test=test)], [split(rows, seed=1), split(rows, seed=2)], [grouped]):
        with pytest.raises(InputError, match="Give --test"):
            split(rows, *earlier)
        assert split(rows, *earlier, test=test).kept_apart == KeptApart()


def test_a_row_in_several_files_stays_only_where_it_is_scored_last():
    test = examples([text.upper() for text in numbered(90, 110)])
    splits = split(examples(numbered(100)), valid=examples(numbered(80, 95)), test=test)
    assert (splits.train, splits.test) == (examples(numbered(80)), test)
    assert {*splits.valid.texts} == {*examples(numbered(80, 90)).texts}
    with pytest.raises(InputError, match="Only 0 of the 20 training rows"):
        split(test, test=test)


def test_validation_rows_are_held_out_if_their_file_only_repeats_another():
    rows, test = examples(numbered(200)), examples(numbered(200, 230))
    for valid in (rows, test):
        assert split(rows, valid=valid, test=test).valid == split(rows, test=test).valid


@pytest.mark.parametrize("length", [{"steps": 1}, {"time": "10s"}])
def test_unlabelled_and_altered_rows_are_never_test_rows(length, plain_bert):
    data, test = (write_csv(Path(f"{seed}.csv"), make_rows(60, seed)) for seed in (0, 1))
    # With so few words, altered rows often repeat these.
    write_csv(test, make_rows(60, 1) + [(word, "0") for word in FILLER] + make_rows(20, 0))
    Path("more.txt").write_text("\n".join(text.upper() for text, _ in make_rows(90, 1)))
    tinysearch.train(model=plain_bert, data=data, test=test, unlabeled="more.txt", **length)
    rows = stored_rows()
    assert contents_of(rows.test.texts).isdisjoint(contents_of(rows.train.texts + rows.valid.texts + rows.unlabeled))
    assert rows.requested == 30 < len(rows.unlabeled)


@pytest.mark.parametrize("role", ["model", "teacher"])
def test_an_export_passes_its_rule_on(role, exported, workdir, plain_bert):
    rule = json.loads((exported.path / "tinysearch.json").read_text())["kept_apart"]
    data = write_csv(Path("more.csv"), make_rows(500, 0) + make_rows(100, 3))
    tinysearch.train(**{"model": plain_bert, role: exported.path}, data=data, seed=5, steps=1, augment=False)
    first, second = stored_rows(workdir), stored_rows()
    assert {*second.test.texts}.isdisjoint(first.train.texts + first.unlabeled)
    assert (second.kept_apart.seed, len(second.kept_apart.draws)) == (0, 2)
    assert list(second.kept_apart.draws[0].digests) == rule["draws"][0]["digests"]


def test_an_export_teaches_any_unlabelled_text_but_its_student_vouches_for_no_row(exported, plain_bert):
    data = write_csv(Path("other.csv"), [(text,) for text, _ in make_rows(100, 0)], ["message"])
    tinysearch.train(model=plain_bert, teacher=exported.path, data=data, steps=1, augment=False)
    assert stored_rows().kept_apart == KeptApart()


def test_an_export_races_only_with_test_rows(exported, workdir, plain_bert, reviews, refused):
    flags = ["--latency", "50ms", "--students", exported.path]
    refused(["run", "--model", plain_bert, "--data", reviews, *flags], "may have learnt", "--test")
    with pytest.raises(InputError, match="Give --test"):
        tinysearch.search(workdir=workdir, latency="50ms", students=[exported.path], trials=1)


def test_plain_text_is_trained_on_without_the_lines_of_test(plain_bert):
    Path("test.txt").write_text("awful\n" * 40)
    Path("all.txt").write_text("".join(f"{' '.join(FILLER)}\nAwful\n" for _ in range(60)))
    tinysearch.train(model=plain_bert, data="all.txt", test="test.txt", objective="mlm", max_length=16, steps=1)
    workdir = Workdir(Path("tinysearch-run"))
    problem = Supernet.required(workdir).problem
    corpus, awful = (
        open_corpus(workdir.corpus(problem.corpora["train"])),
        held_out_rows(workdir, problem, "test").ids[0][1],
    )
    assert not any(awful in row for row in corpus.take(range(corpus.rows)).ids)
