"""The hold-out keeps overlapping texts on one side, loses no row, and is a fair sample."""

import random
from collections import Counter
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tinysearch.dataset.overlap import group_rows
from tinysearch.dataset.splits import deal_folds, split_examples
from tinysearch.errors import InputError
from tinysearch.tasks import TASKS, Examples

QUICK = settings(derandomize=True, max_examples=50, deadline=None, database=None)


def examples(texts, labels=None):
    rows = [text if isinstance(text, tuple) else (text,) for text in texts]
    return Examples(rows, labels or [str(n % 2) for n in range(len(rows))])


def unrelated(labels, stem="row"):
    return examples([f"{stem} {n}" for n in range(len(labels))], labels)


def split(train, *, valid=None, test=None, seed=0):
    return split_examples(train, valid=valid, test=test, seed=seed)


def parts(splits):
    return splits.train, splits.valid, splits.test


def overlap(a, b):
    return f" {a} " in f" {b} " or f" {b} " in f" {a} "


def leaks(splits):
    """The shorter of every two overlapping texts that are on different sides."""
    sides = [{text for row in part.texts for text in row} for part in parts(splits)]
    return {min(a, b, key=len) for x, y in combinations(sides, 2) for a in x for b in y if overlap(a, b)}


def phrases(sentences, shared=()):
    """Sentences with their own sub-phrases, as in SST-2. Each also holds some words that are rows too."""
    rng = random.Random(0)
    texts = list(shared)
    for n in range(sentences):
        words = [f"s{n}w{place}" for place in range(6)]
        texts += [" ".join(words + rng.sample(shared, min(2, len(shared)))), " ".join(words[:3]), words[4]]
    return examples(texts)


def test_a_tenth_of_each_class_is_held_out():
    splits = split(unrelated(["a"] * 700 + ["b"] * 250 + ["c"] * 50))
    assert Counter(splits.valid.labels) == Counter(a=70, b=25, c=5) <= Counter(splits.test.labels)
    assert len(splits.train) > 770
    assert splits.notes == ()


def test_hold_outs_are_capped(monkeypatch):
    monkeypatch.setattr("tinysearch.dataset.splits.MOST_HELD_OUT", 20)
    splits = split(unrelated(["a", "b"] * 250))
    assert 20 == len(splits.valid) <= len(splits.test) < 30


def test_the_seed_decides():
    data = phrases(40)
    assert split(data, seed=1) == split(data, seed=1) != split(data, seed=2)


@pytest.mark.parametrize("classes", [2, 3, 5, 6])
def test_twenty_rows_are_enough(classes):
    splits = split(unrelated([str(n % classes) for n in range(20)]))
    assert len(set(splits.train.labels)) == classes
    assert 2 <= len(splits.valid) <= len(splits.test) <= 5


def test_unlabelled_rows_are_split():
    splits = split(Examples(unrelated(["a"] * 50).texts, None))
    assert [part.labels for part in parts(splits)] == [None] * 3
    assert 5 == len(splits.valid) <= len(splits.test) < 10


@pytest.mark.parametrize("data", [unrelated(["a", "b"] * 3), examples(["same text", "other text"] * 20)])
def test_too_few_distinct_rows_are_refused(data):
    with pytest.raises(InputError, match="Add more distinct rows, or give --valid and --test"):
        split(data)


def test_a_rare_class_stays_in_training():
    splits = split(unrelated(["a", "b"] * 20 + ["rare"] * 2))
    assert splits.train.labels.count("rare") == 2
    assert "'rare'" in splits.notes[0]


def test_groups_larger_than_the_quota_still_give_every_class():
    splits = split(examples([f"text {n % 8}" for n in range(32)]))
    assert [set(part.labels) for part in parts(splits)] == [{"0", "1"}] * 3
    assert not leaks(splits)


def test_overlap_ignores_case_and_spacing_and_respects_words():
    texts = ["It's  GOOD", "it 's good", "well, it's good!", "goodness", "art", "a party"]
    groups = group_rows([(text,) for text in texts], oversized=10).of_row.tolist()
    assert groups[0] == groups[1] == groups[2]
    assert len(set(groups)) == 4


def test_nested_phrases_stay_on_one_side():
    splits = split(phrases(100))
    assert not leaks(splits)
    assert splits.notes == ()
    assert 30 == len(splits.valid) <= len(splits.test) < 50


def test_a_large_group_is_no_reason_to_relax():
    splits = split(examples(["good", *(f"good {n}" for n in range(79)), *(f"row {n}" for n in range(120))]))
    assert not leaks(splits)
    assert len(splits.test) == 20


def test_only_common_phrases_cross_when_they_chain_everything():
    common = ["good", "bad", "film", "the plot"]
    splits = split(phrases(100, common))
    assert leaks(splits) <= set(common) <= {text for (text,) in splits.train.texts}
    assert sum(len(text.split()) > 6 for (text,) in splits.test.texts) in (9, 10)
    assert "stay in training" in splits.notes[0]


def test_pairs_that_share_a_text_stay_together():
    pairs = [(f"premise {n // 3}", f"hypothesis {n}") for n in range(150)]
    assert not leaks(split(examples(pairs + [(b, a) for a, b in pairs[::5]])))


def test_a_text_in_most_pairs_links_nothing():
    topics = ["about sport", "about money"]
    splits = split(examples([(f"story {n}", topic) for n in range(100) for topic in topics]))
    assert leaks(splits) == set(topics)
    assert len(splits.test) == 20
    assert "many pairs" in splits.notes[0]


def test_queries_stay_on_one_side_though_a_few_have_most_of_the_rows():
    sizes = [200] * 3 + [8] * 50
    pairs = [(f"query {query}", f"answer {query}-{n}") for query, size in enumerate(sizes) for n in range(size)]
    splits = split(examples(pairs))
    assert not leaks(splits) and splits.notes == ()
    assert 90 <= len(splits.valid) <= 150 and 90 <= len(splits.test) <= 150


def test_a_keyword_that_chains_a_whole_class_does_not_keep_it_out_of_the_hold_outs():
    texts = [f"x{c}{n} key{c} y" if n else f"key{c}" for c in range(3) for n in range(400)]
    texts += [f"plain {n}" for n in range(800)]
    splits = split(rows := examples(texts, [str(n // 400) for n in range(2000)]))
    assert (deal_folds(rows, 5, TASKS["classification"]) >= 0).all()
    for part in splits.valid, splits.test:
        counts = Counter(part.labels)
        assert len(counts) == 5 and min(counts.values()) >= 25


def test_two_rows_beside_a_repeated_text_cut_no_links_in_the_rest_of_the_file():
    reply = " ".join(f"word{n}" for n in range(40))
    texts = [reply] * 100 + [f"{reply} thanks", f"{reply} regards"]
    texts += [text for n in range(300) for text in (f"part{n}", f"part{n} left", f"part{n} right")]
    splits = split(examples(texts, ["auto"] * 102 + ["other"] * 900))
    assert not leaks(splits)


def test_large_queries_that_hold_nearly_all_of_a_class_do_not_dominate_a_hold_out():
    sizes = [(300, 2)] * 7 + [(8, 20)] * 100
    rows = [(query, every) for query, (size, every) in enumerate(sizes) for _ in range(size)]
    pairs = [(f"query {query}", f"answer {n}") for n, (query, _) in enumerate(rows)]
    splits = split(examples(pairs, [str(int(n % every == 0)) for n, (_, every) in enumerate(rows)]))
    assert 200 <= len(splits.valid) <= 380 and 200 <= len(splits.test) <= 380


def test_a_few_texts_that_share_out_all_the_pairs_link_nothing():
    splits = split(examples([(f"story {n}", f"topic {n % 5}") for n in range(1000)]))
    assert len({topic for _, topic in splits.test.texts}) == 5
    assert "--group" in splits.notes[0]


def test_validation_rows_start_with_the_longest_of_each_group():
    held_out = split(phrases(100)).valid
    given_rows = split(unrelated(["0", "1"]), valid=phrases(10), test=phrases(1)).valid
    for valid in (held_out, given_rows):
        sentences = [text.partition("w")[0] for (text,) in valid.texts]
        assert (groups := len(set(sentences))) >= 9
        assert all(len(text.split()) == 6 for (text,) in valid.texts[:groups])
        assert len(set(sentences[:groups])) == len(set(sentences[groups : 2 * groups])) == groups
        assert sentences[:groups] != sorted(sentences[:groups])


def test_a_given_test_file_is_kept_and_checked():
    test = examples(["ROW  3", "new text", "other text"], ["a", "b", "z"])
    splits = split(unrelated(["a", "b"] * 50), test=test)
    assert (len(splits.train), len(splits.valid), splits.test) == (89, 10, test)
    assert "1 training row that --test also holds" in splits.notes[0]
    assert "never sees: 'z'" in splits.notes[1]


# Long words take texts past the opening that the automaton holds.
TEXTS = st.lists(st.sampled_from(["a", "b", "ab", "c" * 20]), min_size=1, max_size=6).map(" ".join)


@QUICK
@given(st.lists(TEXTS, min_size=1, max_size=12))
def test_groups_are_the_closure_of_overlap(texts):
    expected = list(range(len(texts)))
    for i, j in combinations(range(len(texts)), 2):
        if overlap(texts[i], texts[j]):
            expected = [expected[i] if group == expected[j] else group for group in expected]
    found = group_rows([(text,) for text in texts], oversized=len(texts)).of_row.tolist()
    assert len(set(found)) == len(set(expected)) == len(set(zip(found, expected, strict=True)))


@QUICK
@given(st.lists(st.tuples(TEXTS, st.sampled_from("xyz")), max_size=40), st.integers(-5, 5))
def test_no_row_or_class_is_lost_and_copies_stay_together(rows, seed):
    rows = rows + [(f"row {n}", "x") for n in range(20)]
    splits = split(examples([text for text, _ in rows], [label for _, label in rows]), seed=seed)
    kept = [(text, label) for p in parts(splits) for (text,), label in zip(p.texts, p.labels, strict=True)]
    assert Counter(kept) == Counter(rows)
    assert set(splits.train.labels) == {label for _, label in rows}
    assert all(x.texts and set(x.texts).isdisjoint(y.texts) for y, x in combinations(parts(splits), 2))
