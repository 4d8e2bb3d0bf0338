"""--headroom: the room that a budget keeps for the device's slow spells."""

import json
import shutil
from functools import partial
from pathlib import Path

import pytest

import tinysearch

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def search():
    """For an absent device, where nothing is timed and so every figure repeats."""
    shutil.unpack_archive(FIXTURES / "format-1.tar.gz")
    return partial(tinysearch.search, workdir="task", profile="profile.json", latency="90ms", trials=2)


def test_headroom_multiplies_the_margin_and_is_remembered(search):
    auto = search().devices[0].margin
    none, half = (search(headroom=each).devices[0].margin for each in ("0%", "50%"))
    assert 1 + half == pytest.approx(1.5 * (1 + none))
    assert 0 <= none < auto
    assert search().devices[0].margin == half
    assert "--headroom 50%" in tinysearch.report(workdir="task").path.read_text()
    assert search(headroom="auto").devices[0].margin == auto


def test_a_noisy_device_needs_headroom_for_a_latency_but_not_for_a_speedup(search):
    profile = json.loads(Path("profile.json").read_text())
    quiet_ms = min(profile["references_ms"])
    Path("profile.json").write_text(json.dumps(profile | {"references_ms": [quiet_ms] * 8 + [1.8 * quiet_ms] * 2}))
    absolute, relative = search().devices[0].margin, search(latency=None, speedup="0.01x").devices[0].margin
    assert (1 + absolute) / (1 + relative) == pytest.approx(1.8 / 1.05)
    assert tinysearch.export(workdir="task", out="relative").devices[0].margin == pytest.approx(relative)


def test_a_model_that_fits_only_without_headroom_is_not_exported_with_it(search):
    found = search(headroom="0%")
    tight = search(latency=f"{1.02 * found.predicted_ms * (1 + found.devices[0].margin):f}ms", trials=1)
    with pytest.raises(tinysearch.BudgetError, match="Nothing meets"):
        search(latency="0.001ms", headroom="100%")
    assert tinysearch.export(workdir="task", out="fits").arch == tight.arch
    with pytest.raises(tinysearch.BudgetError, match="predicted to take up to"):
        tinysearch.export(workdir="task", out="over", headroom="100%")


@pytest.mark.parametrize("value", ["15", "-5%", "lots", "200%"])
def test_a_headroom_that_is_no_percentage_is_refused(value, refused):
    refused(["search", "--latency", "5ms", "--headroom", value], "--headroom", "such as")
