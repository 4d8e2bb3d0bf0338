"""The space, the predictor, the study and the timing worker."""

import math
import random
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tinysearch import Architecture, BudgetError
from tinysearch.backbone import Backbone, Head, ModelSpec
from tinysearch.clock import Allowance
from tinysearch.graph.builder import build_probe
from tinysearch.graph.costs import cost_terms
from tinysearch.space import Space
from tinysearch.stages.export_checks import time_within
from tinysearch.study.budget import Budget, PricedSpace
from tinysearch.study.finalists import Timer
from tinysearch.study.pricing import Measurement, Profile, Profiler
from tinysearch.study.trials import Study
from tinysearch.workdir import Workdir
from tinysearch_latency import Device, DeviceError, DeviceInfo, Entry, Graph, Serving, Timing, cross_validate

SPEC = ModelSpec()
LARGEST = Architecture.uniform(6, 768, 3072, 12, 768)
SPACE = Space.inside(SPEC, LARGEST)
INFO = DeviceInfo("a processor", (), "1.0")


def true_ms(architecture):
    terms = cost_terms(SPEC, architecture, "int8", Serving())
    products = terms.get("attention/products", 0) * 4 + terms.get("ffn-gelu/products", 0) * 2
    return 0.1 + products / 2e8 + terms["graph/norm_stream"] / 1e6


@pytest.fixture
def priced(tmp_path):
    """Prices from a table of known costs, taken while the machine's speed drifted by up to 30%."""
    rng, profile = random.Random(0), Profile(Workdir(tmp_path), INFO, Serving())
    shapes = [(SPACE.draw(rng), rng.uniform(0.7, 1.3)) for _ in range(30)]
    shapes += [(SPACE.draw(rng), 1.0) for _ in range(40)]
    profile.table = replace(profile.table, references_ms=(1.0,))
    profile.add(Entry("", "int8", profile.terms(SPEC, each, "int8"), true_ms(each) * k, k) for each, k in shapes)
    return PricedSpace(SPEC, SPACE, profile)


@given(
    st.randoms(),
    st.sampled_from([LARGEST, Architecture.uniform(1, 6, 3, 3, 6), Architecture.uniform(4, 312, 1200, 12, 312)]),
)
def test_drawn_subnets_fit_the_supernet(rng, largest):
    space = Space(largest, cheap_last_layer=True)
    space.check(space.draw(rng))
    space.check(space.smallest)
    assert space.build(space.usual_recipe, 32) == largest


def test_training_draws_vary_along_every_axis():
    rng = random.Random(0)
    drawn = [SPACE.draw(rng) for _ in range(200)]
    mixers = [layer.mixer for each in drawn for layer in each.layers if layer.mixer]
    axes = ([a.hidden for a in drawn], [len(a.layers) for a in drawn], [a.layers[0].ffn for a in drawn])
    assert all(len(set(values)) >= 4 for values in (*axes, [m.heads for m in mixers], [m.head_size for m in mixers]))


def test_the_predictor_recovers_prices_despite_drift_and_survives_a_reload(priced, tmp_path):
    reloaded = Profile(Workdir(tmp_path), INFO, Serving())
    unseen = SPACE.build(SPACE.usual_recipe, 0.3)
    assert reloaded.predict(SPEC, unseen, "int8") == pytest.approx(true_ms(unseen), rel=0.01)
    assert cross_validate(reloaded.table.timings("int8")).mean < 0.01


def test_the_reported_error_is_on_shapes_left_out_of_the_fit():
    each_its_own_kind = [({"graph/runs": 1.0, f"kind{index}/work": 1.0}, 1.0 + index % 5) for index in range(20)]
    assert cross_validate(each_its_own_kind).mean > 0.2


def test_a_profile_prices_only_its_own_device_settings_and_kinds(priced, tmp_path):
    assert priced.profile.prices(SPEC, LARGEST, "int8")
    assert not priced.profile.prices(SPEC, LARGEST, "fp32")
    assert not priced.profile.prices(ModelSpec(Backbone(activation="relu")), LARGEST, "int8")
    assert not priced.profile.prices(ModelSpec(head=Head(pooling="mean")), LARGEST, "int8")
    other = Profile(Workdir(tmp_path), INFO, Serving(threads=2))
    assert not other.table.entries
    assert list(other.differences_from_others()) == ["threads 1 (now 2)"]
    assert not Profile(Workdir(tmp_path), replace(INFO, onnxruntime="2.0"), Serving()).table.entries


@pytest.mark.parametrize("ms", [3, 8, 20])
def test_a_recipe_grows_to_fill_its_budget(priced, ms):
    candidate = priced.fill(SPACE.usual_recipe, "int8", Budget("", ms))
    assert 0.8 * ms < true_ms(candidate.arch) <= ms


@pytest.mark.parametrize("strategy", ["refine", "tpe", "random"])
def test_every_strategy_keeps_to_the_limits_repeats_and_ranks_by_loss(priced, tmp_path, strategy):
    def scorer(architecture):
        worth = sum((1 + layer.source) * math.log1p(layer.ffn) for layer in architecture.layers)
        return worth / 200, 1 / (1 + worth)

    budget = Budget("both", ms=4, max_bytes=20_000_000)
    study = Study(priced, scorer, strategy, trials=12, seed=1)
    trials, again = (study.run(budget, "int8", tmp_path / "study.journal", Allowance()) for _ in range(2))
    candidates = [trial.candidate for trial in trials]
    assert trials == again
    assert len({each.arch for each in candidates}) == 12
    assert all(each.predicted_ms <= 4 and each.size_bytes <= 20_000_000 for each in candidates)
    assert [each.loss for each in candidates] == sorted(scorer(each.arch)[1] for each in candidates)


@pytest.mark.parametrize("error", [0.6, 1.0, 1.7])
def test_a_finalist_is_resized_until_it_measures_within_the_budget(priced, error):
    class WrongByAFactor(Timer):
        def measure(self, architecture, precision):
            timed = Measurement(error * true_ms(architecture), 1.04 * error * true_ms(architecture))
            return replace(priced.price(architecture, precision), measured_ms=timed.ms), timed.promised_ms

    found = WrongByAFactor(priced, None).confirm(SPACE.usual_recipe, "int8", Budget("", 10))
    assert 8 < found.measured_ms <= 10


def test_the_margin_covers_the_machines_slow_spells(priced):
    profile = priced.profile
    assert profile.margin() == pytest.approx(1.04)
    profile.table = replace(profile.table, references_ms=(1.0,) * 8 + (1.3,) * 2)
    assert profile.margin() == pytest.approx(1.04 * 1.3)
    assert profile.margin(reference_ms=1.3) == pytest.approx(1.04)


@pytest.mark.parametrize(("slow_reference_ms", "passes"), [(1.4, True), (1.0, False)])
def test_an_export_waits_out_a_slow_spell_only_if_the_reference_shows_it(priced, slow_reference_ms, passes):
    timings = iter([Timing((13.0,), (slow_reference_ms,))] * 6 + [Timing((9.0,), (1.0,))])
    profiler = Profiler.__new__(Profiler)
    profiler.profile = priced.profile
    profiler.device = SimpleNamespace(serving=Serving(), time=lambda *_, **__: next(timings))
    with nullcontext() if passes else pytest.raises(BudgetError, match="13 ms"):
        assert time_within(10, None, profiler).samples == (9,)


def test_percentiles():
    timing = Timing((4.0, 1.0)) + Timing((3.0, 2.0, 5.0))
    assert [timing.percentile(percent) for percent in (0, 50, 62.5, 100)] == [1, 3, 3.5, 5]


def test_the_worker_times_at_the_serving_shape_and_outlives_a_bad_graph(tmp_path):
    probe = build_probe(ModelSpec(Backbone(positions=16)), Architecture.uniform(1, 8, 8, 1, 8), "int8")
    with Device(Serving(batch=2, seq_len=16, percentile=95)) as device:
        Profiler(Workdir(tmp_path), device)
        with pytest.raises(DeviceError, match="could not run"):
            device.time(Graph(b"not a model", 5), 0.0)
        timing = device.time(probe, 0.0)
    assert len(timing.samples) >= 40
    assert timing.reference_samples
    with Device(Serving(seq_len=17)) as device, pytest.raises(DeviceError, match="out of"):
        device.time(probe, 0.0)


def test_a_dead_worker_is_reported():
    with Device(Serving()) as device:
        device._process.kill()
        with pytest.raises(DeviceError, match="stopped"):
            device.time(Graph(b"x" * 10**6, 5), 0.0)
