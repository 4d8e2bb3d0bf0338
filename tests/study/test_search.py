"""The space, the predictor, the study and the timing worker."""

import itertools
import math
import random
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tinysearch import Architecture
from tinysearch.architectures import Backbone, Head, ModelSpec, Space
from tinysearch.architectures.grid import space_named
from tinysearch.config.clock import Allowance
from tinysearch.graph.costs import cost_terms, multiply_adds
from tinysearch.papers.evolution.resizing import Resizer
from tinysearch.profiling.pricing import Profile
from tinysearch.profiling.probes import next_probe
from tinysearch.profiling.profiler import Profiler
from tinysearch.profiling.targets import Fleet, Target
from tinysearch.study.budget import Budget, PricedSpace
from tinysearch.study.finalists import Timer
from tinysearch.study.limits import time_within
from tinysearch.study.storage import Database
from tinysearch.study.trials import Study
from tinysearch.workdir import Workdir
from tinysearch_latency import Device, DeviceInfo, Entry, LookupTable, Serving, Timing, cross_validate, doubts

SPEC = ModelSpec()
LARGEST = Architecture.uniform(6, 768, 3072, 12, 768)
SPACE = Space(SPEC, LARGEST)
SERVING = Serving()
INFO = DeviceInfo("a processor", (), "1.0")


def true_ms(architecture):
    terms = cost_terms(SPEC, architecture, "int8", Serving())
    products = terms.get("attention/products", 0) * 4 + terms.get("ffn-gelu/products", 0) * 2
    return 0.1 + products / 2e8 + terms.get("graph/norm_stream", 0) / 1e6


def stored(folder, info=INFO, serving=SERVING):
    return Profile.kept_in(Workdir(folder), LookupTable(info, serving))


@pytest.fixture
def priced(profile):
    return PricedSpace(SPEC, SPACE, Fleet((Target("", profile, profiler="live"),), ("int8",)))


@pytest.fixture
def profile(tmp_path):
    """Prices from a table of known costs, taken while the machine's speed drifted by up to 30%."""
    rng, profile = random.Random(0), stored(tmp_path)
    shapes = [(SPACE.draw(rng), rng.uniform(0.7, 1.3)) for _ in range(30)]
    shapes += [(SPACE.draw(rng), 1.0) for _ in range(40)]
    profile.table = replace(profile.table, references_ms=(1.0,))
    profile.add(Entry("", "int8", profile.terms(SPEC, each, "int8"), true_ms(each) * k, k) for each, k in shapes)
    return profile


@given(
    st.randoms(),
    st.sampled_from([LARGEST, Architecture.uniform(1, 6, 3, 3, 6), Architecture.uniform(4, 312, 1200, 12, 312)]),
)
def test_drawn_subnets_fit_the_supernet(rng, largest):
    space = Space(SPEC, largest)
    space.check(space.draw(rng))
    space.check(space.smallest)
    assert space.build(space.usual_recipe, 32) == largest


def test_training_draws_vary_along_every_axis():
    rng = random.Random(0)
    drawn = [SPACE.draw(rng) for _ in range(200)]
    mixers = [layer.mixer for each in drawn for layer in each.layers if layer.mixer]
    axes = ([a.hidden for a in drawn], [len(a.layers) for a in drawn], [a.layers[0].ffn for a in drawn])
    assert all(len(set(values)) >= 4 for values in (*axes, [m.heads for m in mixers], [m.head_size for m in mixers]))


def test_the_predictor_recovers_prices_despite_drift_and_survives_a_reload(profile, tmp_path):
    reloaded = stored(tmp_path)
    unseen = SPACE.build(SPACE.usual_recipe, 0.3)
    assert reloaded.predict(SPEC, unseen, "int8") == pytest.approx(true_ms(unseen), rel=0.01)
    assert cross_validate(reloaded.table.timings("int8")).mean < 0.01


def test_the_reported_error_is_on_shapes_left_out_of_the_fit():
    each_its_own_kind = [({"graph/runs": 1.0, f"kind{index}/work": 1.0}, 1.0 + index % 5) for index in range(20)]
    assert cross_validate(each_its_own_kind).mean > 0.2


def test_a_profile_prices_only_its_own_device_settings_and_kinds(profile, tmp_path):
    assert profile.prices(SPEC, LARGEST, "int8")
    assert not profile.prices(SPEC, LARGEST, "fp32")
    assert not profile.prices(ModelSpec(Backbone(activation="relu")), LARGEST, "int8")
    assert not profile.prices(ModelSpec(head=Head(pooling="mean")), LARGEST, "int8")
    other = stored(tmp_path, serving=Serving(threads=2))
    assert not other.table.entries
    assert profile.table.differences(other.table) == ["threads 1 (now 2)"]
    assert not stored(tmp_path, replace(INFO, onnxruntime="2.0")).table.entries


@pytest.mark.parametrize("ms", [3, 8, 20])
def test_a_recipe_grows_to_fill_its_budget(priced, ms):
    candidate = priced.fill(SPACE.usual_recipe, "int8", Budget("", ms))
    assert 0.8 * ms < true_ms(candidate.arch) <= ms


def worth_scorer(architecture):
    worth = sum((1 + layer.source) * math.log1p(layer.ffn) for layer in architecture.layers)
    return worth / 200, 1 / (1 + worth)


STRATEGIES = [(name, "full") for name in ("refine", "tpe", "random")]
STRATEGIES += [(name, space) for name in ("refine", "random", "evolution", "fast") for space in ("mlm", "kd")]


@pytest.mark.parametrize(("strategy", "space"), STRATEGIES)
def test_every_strategy_keeps_to_the_limits_repeats_resumes_and_ranks_by_loss(priced, tmp_path, strategy, space):
    priced, scored = replace(priced, space=space_named(space, SPEC, LARGEST)), []

    def scorer(architecture):
        scored.append(architecture)
        return worth_scorer(architecture)

    budget = Budget("both", ms=4, max_bytes=20_000_000)
    study = Study(priced, scorer, strategy, trials=12, seed=1)
    trials, again = (study.run(budget, "int8", tmp_path / name, Allowance()) for name in "ab")
    candidates = [trial.candidate for trial in trials]
    assert trials == again
    assert len({each.arch for each in candidates}) == 12
    assert all(each.predicted_ms <= 4 and each.size_bytes <= 20_000_000 for each in candidates)
    assert [each.loss for each in candidates] == sorted(worth_scorer(each.arch)[1] for each in candidates)
    assert all(priced.fill(trial.recipe, "int8", budget).arch == trial.candidate.arch for trial in trials)
    if strategy in ("evolution", "fast"):
        assert all(priced.use(each.arch, "int8", budget) >= 0.85 for each in candidates)

    with (tmp_path / "a").open("a") as journal:
        journal.write('{"op_code": 4, "wor')
    longer = replace(study, trials=15).run(budget, "int8", tmp_path / "a", Allowance())
    assert {each.arch for each in candidates} < {trial.candidate.arch for trial in longer}
    assert len(scored) == 12 + 12 + 3


@pytest.mark.parametrize("strategy", ["refine", "random"])
def test_a_tight_budget_gets_few_layers_though_many_thin_ones_score_better(priced, tmp_path, strategy):
    units = {"mixer": 12, "ffn": 3072}
    errors = {f"{at}/{kind}": [*range(units[kind], -1, -1)] for at in range(6) for kind in units}
    study = Study(priced, worth_scorer, strategy, trials=12, seed=0, errors=lambda: errors)

    def depths(ms, study=study):
        trials = study.run(Budget("", ms), "int8", tmp_path / f"{ms}-{bool(study.errors())}", Allowance())
        return [len(each.candidate.arch.layers) for each in trials if each.recipe.hidden == 768]

    tight = 1.1 * priced.promise(SPACE.build(replace(SPACE.usual_recipe, depth=2), 1 / 12), "int8", Budget(""))
    assert max(depths(tight)) == 2 < max(depths(tight, replace(study, errors=dict)))
    assert max(depths(10 * tight)) > 3


def test_a_shared_study_takes_over_an_interrupted_trial(priced, tmp_path):
    tried = []

    def interrupted(architecture):
        tried.append(architecture)
        raise KeyboardInterrupt

    study = Study(priced, interrupted, "refine", 8, 0, Database(f"sqlite:///{tmp_path}/study.db", "shared"))
    with pytest.raises(KeyboardInterrupt):
        study.run(Budget("4ms", 4), "int8", tmp_path / "unused", Allowance())
    trials = replace(study, scorer=worth_scorer).run(Budget("4ms", 4), "int8", tmp_path / "unused", Allowance())
    assert tried[0] in [each.candidate.arch for each in trials]
    assert "RUNNING" not in [each.state.name for each in study.database.open("4ms").trials]


@pytest.mark.parametrize(("heads", "is_thinned"), [(1, False), (6, False), (12, True)])
def test_a_childs_ffns_are_thinned_only_as_far_as_its_mixers_cost_more(priced, heads, is_thinned):
    start, child = (Architecture.uniform(3, 384, 1024, each, 64 * each) for each in (6, heads))
    budget = Budget("tight", 1.001 * priced.promise(start, "int8", Budget("")))
    resized = Resizer(Timer(priced), budget, "int8").predicted_to_fit(child)
    assert [each.mixer for each in resized.layers] == [each.mixer for each in child.layers]
    assert (resized != child) == is_thinned
    assert (0.95 if is_thinned else 0) < priced.use(resized, "int8", budget) <= 1


def test_evolution_breeds_near_the_best_of_earlier_generations(priced, tmp_path):
    grid, scored = space_named("kd", SPEC, LARGEST), []

    def scorer(architecture):
        layer = architecture.layers[0]
        scored.append((len(architecture.layers), architecture.hidden / 4, layer.ffn / 4, layer.mixer.width / 12))
        return worth_scorer(architecture)

    Study(replace(priced, space=grid), scorer, "evolution", 60, 0).run(
        Budget("", 6), "int8", tmp_path / "a", Allowance()
    )
    is_mutant = [any(math.dist(one, each) <= 10**0.5 for each in scored[:at]) for at, one in enumerate(scored)]
    assert not any(is_mutant[:15])
    assert 14 <= sum(is_mutant[15:]) <= 31


@pytest.mark.parametrize("error", [0.6, 1.0, 1.7])
def test_a_finalist_is_resized_until_it_measures_within_the_budget(priced, error):
    class WrongByAFactor(Timer):
        def measure(self, architecture, precision):
            ms = error * true_ms(architecture)
            return replace(priced.price(architecture, precision), measured_ms=ms), (1.05 * ms,)

    found = WrongByAFactor(priced).confirm(SPACE.usual_recipe, "int8", Budget("", 10))
    assert 8 < found.measured_ms <= 10


def test_a_finalist_still_fills_the_budget_where_corrections_overshoot(priced):
    class Steep(Timer):
        def measure(self, architecture, precision):
            ms = 10 * (true_ms(architecture) / 7.5) ** 2
            return replace(priced.price(architecture, precision), measured_ms=ms), (ms,)

    assert 8 < Steep(priced).confirm(SPACE.usual_recipe, "int8", Budget("", 10)).measured_ms <= 10


def test_the_margin_covers_the_machines_slow_spells(profile):
    assert profile.margin == pytest.approx(1.05)
    profile.table = replace(profile.table, references_ms=(1.0,) * 8 + (1.3,) * 2)
    assert profile.margin == pytest.approx(1.3)
    assert profile.margin_left(1.3) == pytest.approx(1.05)


@pytest.mark.parametrize(("slow_reference_ms", "passes"), [(1.4, True), (1.0, False)])
def test_an_export_waits_out_a_slow_spell_only_if_the_reference_shows_it(profile, slow_reference_ms, passes):
    timings = iter([Timing((13.0,), (slow_reference_ms,))] * 6 + [Timing((9.0,), (1.0,))])
    with Device(SERVING) as device:
        profiler = Profiler(Workdir(Path("work")), device)
        # A slow spell cannot be had on demand, so its timings are scripted.
        profiler.profile, profiler.time = profile, lambda *_, **__: next(timings)
        timing, ms = time_within(10, None, profiler, lambda ms, _: ms, Allowance())
    assert (timing.samples == (9,), ms) == (passes, 9 if passes else 13)


@contextmanager
def under_a_speedup(profile, slownesses):
    """Give a profiler whose graph takes 10 ms on the quiet machine, and meets these slow spells in turn."""
    profile.table, profile.is_relative = replace(profile.table, references_ms=(1.0,) * 80 + (1.6,) * 20), True
    with Device(SERVING) as device:
        profiler, timings = Profiler(Workdir(Path("work")), device), (Timing((10 * x,), (x,)) for x in slownesses)
        profiler.profile, profiler.time = profile, lambda *_, **__: next(timings)
        yield profiler


@pytest.mark.parametrize("slowness", [1.0, 1.3, 1.6])
@pytest.mark.parametrize(("headroom", "promised_ms"), [(None, 10.5), (0.5, 15)])
def test_a_speedup_keeps_no_room_for_slow_spells_which_slow_the_teacher_too(profile, slowness, headroom, promised_ms):
    profile.headroom = headroom
    with under_a_speedup(profile, itertools.repeat(slowness)) as profiler:
        assert profiler.quiet_ms(None, 0) == pytest.approx(10)
        assert profiler.measure(None, 0).promised_ms == pytest.approx(promised_ms)


def test_a_teacher_that_was_timed_in_a_slow_spell_is_timed_again(profile):
    with under_a_speedup(profile, slownesses := iter([1.6, 1.0, 1.3])) as profiler:
        profiler.quiet_ms(None, 0)
    assert list(slownesses) == [1.3]


def test_an_absent_devices_margin_grows_with_the_predictors_error(profile):
    exact = Target("", profile).margin("int8")
    profile.add(replace(entry, ms=1.3 * entry.ms) for entry in profile.table.entries[::10])
    assert exact == pytest.approx(1.05, abs=0.02)
    assert Target("", profile).margin("int8") == pytest.approx(1.05 * 1.3, rel=0.05)
    assert Target("", profile, profiler="live").margin("int8") == pytest.approx(1.05)


def test_the_device_with_the_tightest_budget_sets_the_size(priced):
    pair = replace(priced, fleet=replace(priced.fleet, targets=priced.fleet.targets * 2))
    alone = priced.fill(SPACE.usual_recipe, "int8", Budget("", 5))
    assert pair.fill(SPACE.usual_recipe, "int8", Budget("", 20, multiples=(1, 0.25))) == alone
    assert pair.fill(SPACE.usual_recipe, "int8", Budget("", 5, multiples=(1, 4))) == alone


def test_the_predictor_doubts_the_shapes_that_no_probe_is_like():
    timings = [
        ({"a/x": 10.0 + index, "a/y": 0.1 * (index % 3)}, 10.0 + index + 0.1 * (index % 3)) for index in range(20)
    ]
    usual, unusual, unseen = doubts(timings, [{"a/x": 50, "a/y": 0.3}, {"a/x": 5, "a/y": 9}, {"a/x": 9, "b/z": 1}])
    assert 10 * usual < min(unusual, unseen)


def test_a_step_in_cost_is_found_where_there_is_one(profile):
    assert profile.steps("int8") == ()
    name = "graph/weights_over_8mb"
    profile.add(replace(e, ms=e.ms + e.reference_ms * e.terms[name]) for e in profile.table.entries)
    assert profile.steps("int8") == ("weights beyond 8 MB",)


def test_a_new_survey_replaces_old_timings_except_of_kinds_that_it_lacks(profile):
    relu, fresh = Entry("", "int8", {"ffn-relu/blocks": 1}, 1, 1), replace(profile.table.entries[0], ms=99)
    other = replace(fresh, precision="fp32")
    table = replace(profile.table.with_entries([relu]), pending=(fresh, other)).with_survey_ended(["int8"])
    assert (table.entries, table.pending) == ((relu, fresh), (other,))


@pytest.mark.parametrize(("slow_ms", "warns"), [(1.6, False), (2.5, True)])
def test_a_noisy_machine_is_called_so_whatever_it_was_like_before(capsys, tmp_path, slow_ms, warns):
    references = itertools.cycle([1.0, 1.0, slow_ms])
    device = SimpleNamespace(name="box", info=INFO, serving=Serving(seq_len=2), route="")
    device.time = lambda *_, **__: Timing((1.0,), (next(references),))
    profiler = Profiler(Workdir(tmp_path), device)
    profiler.profile.table = replace(profiler.profile.table, references_ms=(1.0, 9.0) * 200)
    profiler.survey(SPEC, ["fp32"], 12, Allowance())
    assert ("box is too noisy to trust" in capsys.readouterr().err) == warns


def test_probes_that_a_long_slow_spell_met_are_timed_again_until_it_is_over(tmp_path):
    speeds = iter([1.0] * 5 + [1.5] * 16 + [1.0] * 8)
    device = SimpleNamespace(name="box", info=INFO, serving=Serving(seq_len=2), route="")
    device.time = lambda *_, **__: Timing((2 * (slowness := next(speeds)) ** 2,), (slowness,))
    profiler = Profiler(Workdir(tmp_path), device)
    profiler.survey(SPEC, ["fp32"], 12, Allowance())
    assert ({each.ms for each in profiler.profile.table.entries}, next(speeds, None)) == ({2}, None)


def test_probes_shrink_to_the_time_that_is_left():
    serving = Serving(batch=32, seq_len=256)
    taken = []
    for _ in range(16):
        probe = next_probe(SPEC, serving, taken, most_ms=60)
        terms = probe.terms("fp32", serving)
        taken.append(Entry("", "fp32", terms, 0.01 + multiply_adds(terms) / 1e8, 1.0))
    assert 30 < max(entry.ms for entry in taken) < 120


def test_percentiles():
    timing = Timing((4.0, 1.0)) + Timing((3.0, 2.0, 5.0))
    assert [timing.percentile(percent) for percent in (0, 50, 62.5, 100)] == [1, 3, 3.5, 5]
