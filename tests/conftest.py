"""Tiny real checkpoints, data and workdirs, built on the spot."""

import os

os.environ["HF_HUB_OFFLINE"] = "1"
# Real models in the cache would join races.
os.environ["HF_HUB_CACHE"] = f"{__file__}.no-cache"
os.environ["OMP_NUM_THREADS"] = "1"

import functools
import itertools
import shutil
import time

import pytest
import transformers
from hypothesis import settings

import tinysearch
from support import call, make_rows, save_checkpoint, shorten_timings, write_corpus, write_csv
from tinysearch.profiling import workload

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
transformers.logging.disable_progress_bar()


@pytest.fixture(scope="session")
def reviews(tmp_path_factory):
    """Reviews labelled 0 and 1."""
    return write_csv(tmp_path_factory.mktemp("data") / "reviews.csv", make_rows(500, seed=0))


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("text") / "corpus.txt", 300)


@pytest.fixture(scope="session")
def plain_bert(tmp_path_factory):
    return save_checkpoint(tmp_path_factory.mktemp("plain"), "bert", head=False)


@pytest.fixture(scope="session")
def tuned_distilbert(tmp_path_factory):
    """Fine-tuned on reviews, with the classes NEGATIVE and POSITIVE."""
    return save_checkpoint(tmp_path_factory.mktemp("tuned"), "distilbert", train_on=make_rows(400, seed=1))


@pytest.fixture(scope="session")
def _finished(tmp_path_factory, tuned_distilbert, reviews):
    root = tmp_path_factory.mktemp("finished")
    workdir = root / "work"
    result = tinysearch.run(
        workdir=workdir,
        model=tuned_distilbert,
        data=reviews,
        out=root / "export",
        latency="50ms",
        steps=80,
        trials=6,
        probes=12,
    )
    return workdir, result


@pytest.fixture
def workdir(_finished, tmp_path):
    """A copy of a workdir in which every stage has run."""
    return shutil.copytree(_finished[0], tmp_path / "work")


@pytest.fixture(scope="session")
def exported(_finished):
    """The result of that run. Tests must leave its folder as it is."""
    return _finished[1]


@pytest.fixture
def refused(capsys):
    def check(arguments, *phrases, code=2):
        actual, out, err = call(capsys, *arguments)
        assert (actual, out, err.count("Error:")) == (code, "", 1), err
        assert "Training on" not in err
        for phrase in phrases:
            assert phrase in err.partition("Error:")[2]

    return check


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session", autouse=True)
def _fixtures_cache(tmp_path_factory):
    """Fixtures that outlive a test cache no profile, since a file stands where that folder would be."""
    folder = tmp_path_factory.mktemp("cache") / "tinysearch"
    (folder / "npm").mkdir(parents=True)
    (folder / "profiles").touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder.parent))
        yield folder


@pytest.fixture(autouse=True)
def user_cache(_fixtures_cache, tmp_path_factory, monkeypatch):
    """Each test has an empty cache. Only npm's packages are fetched once for all, and their digests are checked."""
    folder = tmp_path_factory.mktemp("cache") / "tinysearch"
    folder.mkdir()
    (folder / "npm").symlink_to(_fixtures_cache / "npm")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder.parent))
    return folder


@pytest.fixture(scope="session", autouse=True)
def _brief_timings():
    with pytest.MonkeyPatch.context() as patch:
        shorten_timings(patch)
        yield


@pytest.fixture
def steady_clock(monkeypatch):
    """Each look at this clock takes as long, so that --time allows the same work on any machine."""
    ticks = itertools.count(step=0.01)
    for name in ("monotonic", "perf_counter"):
        monkeypatch.setattr(time, name, ticks.__next__)
    # A stand-in remembers its timings, and those of two clocks must not mix.
    monkeypatch.setattr(workload, "stand_in", functools.cache(workload.stand_in.__wrapped__))
