"""This machine's profile is kept in the user's cache, so that a new workdir need not time it again."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import tinysearch
from support import edit_json
from tinysearch.architectures import Architecture, ModelSpec
from tinysearch.config.clock import Allowance
from tinysearch.graph.costs import single_length_terms
from tinysearch.profiling.pricing import Profile, profile_key
from tinysearch.profiling.profiler import Profiler
from tinysearch.workdir import Workdir, write_record
from tinysearch_latency import Device, Route, Serving

SERVING = Serving(seq_len=4)


@pytest.fixture(autouse=True)
def _on_any_machine(monkeypatch):
    """No load on the machine that runs the tests may count as noise or as another speed."""
    monkeypatch.setattr("tinysearch.profiling.profiler.MOST_MARGIN", 1e4)


def covered(workdir, *, probes=12, seconds=None, precisions=("int8",), serving=SERVING, via=()):
    """Return the timings that a workdir stores once it can price a small BERT."""
    with Device(serving, Route(via=via)) as device:
        profiler = Profiler(Workdir(Path(workdir)), device)
        shape = Architecture.uniform(2, 32, 32, 2, 32)
        profiler.cover(ModelSpec(), shape, precisions, probes, Allowance.starting_now(seconds))
    return Profile.read(profiler.profile.path).table.entries


def shared_timings(ours, theirs):
    return [entry for entry in ours if entry in theirs]


def test_a_new_workdir_adopts_the_profile_and_keeps_its_own_copy(user_cache):
    first = covered("first")
    assert covered("second") == first
    shutil.rmtree(user_cache / "profiles")
    assert covered("second") == first
    assert not shared_timings(covered("third"), first)
    assert covered("second") == first


def test_other_settings_and_other_routes_are_timed_for_themselves(user_cache):
    first = covered("first")
    assert not shared_timings(covered("routed", via=("env",)), first)
    assert len(list(user_cache.glob("profiles/*"))) == 1
    assert not shared_timings(covered("batched", serving=Serving(batch=2, seq_len=4)), first)
    assert covered("second") == first


def test_a_job_at_another_length_reuses_the_profile(user_cache):
    first = covered("first")
    assert covered("first", serving=Serving(seq_len=300)) == covered("second", serving=Serving(seq_len=9)) == first
    assert len(list(user_cache.glob("profiles/*"))) == len(list(Path("first").glob("profiles/*"))) == 1


@pytest.fixture
def single(user_cache):
    """The file in the workdir `old` that holds an earlier release's profile, of 4 tokens alone."""
    covered("new")
    shutil.rmtree(user_cache / "profiles")
    table = Profile.read(next(Path("new").glob("profiles/*"))).table
    entries = tuple(replace(each, terms=single_length_terms(each.terms)) for each in table.entries)
    table = replace(table, entries=entries, covers_lengths=False)
    path = Workdir(Path("old")).profile(profile_key(table))
    write_record(path, table)
    path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != "covers_lengths"}))
    return path


def test_a_profile_of_one_length_is_kept_shown_and_used_at_that_length(single):
    before, entries = single.read_bytes(), Profile.read(single).table.entries
    assert covered("old") == entries
    assert not shared_timings(covered("old", serving=Serving(seq_len=9)), entries)
    assert covered("old") == entries
    shown = tinysearch.status(workdir="old").stages["profile"].splitlines()
    assert sorted(line.split(", ")[-3] for line in shown) == ["4 tokens", "all lengths"]
    tinysearch.profile(workdir="old", probes=12, seq_len=4, precision="int8")
    assert not shared_timings(covered("old"), entries)
    assert single.read_bytes() == before


def test_a_profile_of_one_length_is_adopted_at_that_length_alone_and_gains_no_new_terms(single):
    table, shape = Profile.read(single).table, Architecture.uniform(1, 8, 8, 1, 8)
    with Device(Serving(seq_len=9)) as device:
        assert not Profiler(Workdir(Path("other")), device).adopt(table, "old.json")
    with Device(SERVING) as device:
        profiler = Profiler(Workdir(Path("other")), device)
        assert profiler.adopt(table, "old.json")
        profiler.sharpen(ModelSpec(), [shape], "int8")
    *kept, added = Profile.read(Path("other/profiles") / single.name).table.entries
    assert (tuple(kept), added.terms) == (table.entries, single_length_terms(added.terms))


def test_a_profile_of_one_length_that_lacks_a_precision_gives_way_to_one_of_all_lengths(single):
    before = single.read_bytes()
    assert {each.precision for each in covered("old", precisions=("int8", "fp32"))} == {"int8", "fp32"}
    assert single.read_bytes() == before


@pytest.mark.parametrize("fault", ["slower", "faster", "runtime", "newer", "cut short"])
def test_a_cached_profile_that_does_not_fit_is_replaced(user_cache, fault):
    first = covered("first")
    (path,) = user_cache.glob("profiles/*")
    changes = {
        "slower": {"references_ms": [1e9]},
        "faster": {"references_ms": [1e-9]},
        "runtime": {"device": json.loads(path.read_text())["device"] | {"onnxruntime": "0.1"}},
        "newer": {"format": 99},
    }
    if fault in changes:
        edit_json(path, **changes[fault])
    else:
        path.write_text(path.read_text()[:-9])
    second = covered("second")
    assert not shared_timings(second, first)
    assert Profile.read(path).table.entries == second


@pytest.mark.parametrize("place", ["file/cache", "~no-such-user/cache"])
def test_a_cache_that_cannot_be_used_is_no_error(place, monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", place)
    assert not shared_timings(covered("second"), covered("first"))


def test_a_noisy_profile_is_not_cached(user_cache, monkeypatch):
    monkeypatch.setattr("tinysearch.profiling.profiler.MOST_MARGIN", 0.5)
    assert covered("first")
    assert not list(user_cache.glob("profiles/*"))


def test_the_profile_verb_times_afresh_and_renews_the_cache():
    first = covered("first")
    fresh = Profile.read(tinysearch.profile(probes=12, seq_len=4, precision="int8").path).table.entries
    assert not shared_timings(fresh, first)
    assert not shared_timings(second := covered("second"), first)
    assert shared_timings(second, fresh) == list(second)


def test_a_brief_profile_gains_probes_only_where_there_is_time():
    brief = covered("first")
    assert covered("hurried", probes=26, seconds=0) == covered("modest", probes=24) == brief
    longer = covered("patient", probes=26, seconds=1e6)
    assert shared_timings(brief, longer) == list(brief)
    # A shape that is drawn twice is stored once.
    assert 20 < len(longer) <= 26
    assert covered("later", probes=26) == longer


def test_only_the_precision_that_the_cache_lacks_is_timed():
    first = covered("first")
    both = covered("second", precisions=("int8", "fp32"))
    assert [entry for entry in both if entry.precision == "int8"] == list(first)
    assert covered("third", precisions=("fp32",)) == both
