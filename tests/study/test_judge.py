"""The judge keeps the best model that measures within the budget, and a budget is for whole requests."""

import json
import random
import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from tokenizers import normalizers

import tinysearch
from support import FILLER, call, late_rows, make_rows, write_csv
from tinysearch.architectures import Architecture, Head
from tinysearch.architectures.architecture import LEAST_LENGTH, NO_ENCODER
from tinysearch.config.clock import Allowance
from tinysearch.errors import BudgetError, InputError
from tinysearch.model.tokenizer import backend_of, load_tokenizer
from tinysearch.pipeline.judging import Judging, Wishes
from tinysearch.profiling import workload as timing
from tinysearch.profiling.profiler import Profiler
from tinysearch.profiling.workload import Workload
from tinysearch.results import Candidate, Request
from tinysearch.study.calibration import blend, erring_alike
from tinysearch.study.judge import Marks, first_unbeaten
from tinysearch.study.limits import Limits, TooSlowError
from tinysearch.study.ngrams import stored_ngrams
from tinysearch.study.searcher import _ranked
from tinysearch.study.shippable import Shippable
from tinysearch.supernet.loaded import TaskSupernet
from tinysearch.supernet.records import Supernet
from tinysearch.tasks import TaskSpec, task_for
from tinysearch.tokenization import Encoded, Tokens, cutting_at
from tinysearch.training.loop import TrainerConfig
from tinysearch.training.objectives import LabelledRows
from tinysearch.workdir import Workdir

TASK = task_for(TaskSpec("classification", "accuracy", ("a", "b")))
QUICK = {"latency": "50ms", "probes": 12, "augment": False, "time": "60s"}


def labelled(targets, task=TASK, outputs=2):
    tokens = Tokens([np.zeros(1, np.int32)] * len(targets), np.ones(len(targets), np.int64))
    return LabelledRows(Encoded.whole(task, tokens), targets, np.full((len(targets), outputs), np.nan, np.float32))


def guesses(targets, skill, seed):
    """Calibrated logits of a model that sees the class through noise."""
    seen = skill * (2 * targets - 1) + np.random.default_rng(seed).normal(size=len(targets))
    return np.column_stack([-skill * seen, skill * seen]).astype(np.float32)


@pytest.mark.parametrize("seed", range(5))
def test_a_clear_gain_wins_and_otherwise_the_cheaper_model_does(seed):
    rows = labelled(targets := np.random.default_rng(seed).integers(2, size=800))
    weak, strong = guesses(targets, 0.7, seed + 10), guesses(targets, 1.2, seed + 20)
    rounded = strong + np.random.default_rng(seed).normal(0, 0.01, strong.shape).astype(np.float32)
    marks = [Marks.of(rows, each) for each in (weak, rounded, strong)]
    assert first_unbeaten(marks) == 1
    assert first_unbeaten(marks[::-1]) == 0
    assert not any(each.beats(each) for each in marks)


def test_a_blend_weighs_each_part_by_what_it_knows():
    rows = labelled(targets := np.random.default_rng(0).integers(2, size=3000))
    own, linear, noise = guesses(targets, 1, 1), guesses(targets, 1, 2) / 3, guesses(targets, 1, 3)[::-1].copy()
    assert blend(rows, own, linear)[:2] == pytest.approx((1, 3), rel=0.15)
    assert blend(rows, own, noise).ngrams < 0.1


def test_a_blend_of_scores_is_in_the_labels_units():
    labels = np.random.default_rng(0).normal(2000, 5, 500).astype(np.float32)
    rows = labelled(labels, task_for(TaskSpec("regression", "r2", centre=2000, spread=5)), 1)
    own, linear = np.zeros((500, 1), np.float32), (labels[:, None] - 2000) / 2 + 2000
    assert blend(rows, own, linear).of(own, linear)[:, 0] == pytest.approx(labels, abs=0.1)


@pytest.mark.parametrize(("percentile", "batch", "words"), [(95, 1, 95), (50, 1, 50), ("mean", 1, 50.5), (100, 1, 100)])
def test_the_deciding_request_is_found_whatever_a_moments_noise(plain_bert, monkeypatch, percentile, batch, words):
    texts = [(" ".join([FILLER[0]] * count),) for count in random.Random(0).sample(range(1, 101), 100)]
    tokenizer = cutting_at(backend_of(load_tokenizer(str(plain_bert))), 128)
    workload, seen = Workload(texts, tokenizer, TASK, Head(2), batch=batch, percentile=percentile), set()

    def a_word_takes_a_millisecond(_, request):
        is_disturbed = request[0] not in seen
        seen.add(request[0])
        return len(request[0][0].split()) + 1000 * is_disturbed

    monkeypatch.setattr(timing, "ms_of", a_word_takes_a_millisecond)
    assert workload.shape == (np.ceil(words) + 2, 1)
    assert workload.time(None) == pytest.approx(words, abs=1)
    windows = replace(workload, tokenizer=cutting_at(tokenizer, 32), task=task_for(replace(TASK.spec, windows=True)))
    assert windows.shape[1] >= 2


def test_slow_requests_count_though_they_are_not_the_longest(plain_bert, monkeypatch):
    texts = [(" ".join([FILLER[0]] * count),) for count in range(1, 401)]
    workload = Workload(texts, cutting_at(backend_of(load_tokenizer(str(plain_bert))), 16), TASK, Head(2))
    monkeypatch.setattr(timing, "ms_of", lambda _, request: 3.0 if 100 < len(request[0][0].split()) < 160 else 1.0)
    assert workload.time(None) == 3


@pytest.mark.usefixtures("steady_clock")
def test_ngrams_read_on_where_the_encoder_stops_and_the_export_is_a_model_like_any_other(plain_bert, capsys):
    data, unseen = write_csv(Path("late.csv"), late_rows(1100, 0)), late_rows(50, 1)
    result = tinysearch.run(model=plain_bert, data=data, **QUICK | {"latency": "900ms"})
    assert (result.ngrams, result.max_length > 150, result.score) == (True, True, 1)
    assert result.request_ms <= result.budget_ms
    (winner,) = [each for each in result.considered if each.is_winner]
    assert winner.name == "n-grams alone"
    assert {each.precision for each in result.considered if each.name == "uncut"} == {"int8", "fp32"}
    answers = tinysearch.load(result.path).predict([text for text, _ in unseen])
    assert [each.label for each in answers] == [str(label) for _, label in unseen]
    assert re.search(r"\* n-grams alone +int8", call(capsys, "export")[1])
    assert tinysearch.status().stages["export"] and tinysearch.report().path.exists()
    assert tinysearch.run(model=plain_bert, data=data, **QUICK | {"latency": "900ms"}).score == 1

    assert not tinysearch.export(format="onnx,hf", out="plain", allow_no_gain=True).ngrams
    assert not tinysearch.search(latency="900ms", students="same").ngram_length
    assert tinysearch.search(latency="900ms", seq_len=16).devices[0].request is None
    test = write_csv(Path("test.csv"), unseen)
    taught = tinysearch.train(workdir="again", teacher=result.path, model=plain_bert, data=data, test=test, steps=2)
    assert taught.teacher_score == 1


@pytest.mark.usefixtures("steady_clock")
def test_ngrams_read_on_even_where_tokenising_has_made_the_encoder_read_less(plain_bert, monkeypatch):
    real = Workload.request
    monkeypatch.setattr(Workload, "request", lambda *given: replace(real(*given), outside_ms=460 + given[1] / 2))
    data = write_csv(Path("late.csv"), late_rows(1100, 0))
    result = tinysearch.run(
        model=plain_bert, data=data, **QUICK | {"latency": "900ms", "headroom": "0%", "time": "10s"}
    )
    assert (result.max_length > 150, result.score) == (True, 1)


@pytest.mark.usefixtures("steady_clock")
def test_a_model_that_fits_is_not_cut_and_a_later_budget_still_has_its_teacher(plain_bert):
    data = write_csv(Path("many.csv"), make_rows(1100, 0))
    whole = tinysearch.run(model=plain_bert, data=data, students="same", **QUICK)
    assert next(each for each in whole.considered if each.is_winner).name == "uncut"
    assert tinysearch.status().stages["finetune"] is None
    found = tinysearch.search(
        max_size=f"{whole.size_bytes // 2000}kB", precision=whole.precision, students="same", trials=3
    )
    assert found.arch.matrix_weights < whole.arch.matrix_weights
    assert tinysearch.finetune(steps=30).score > 0.9


@pytest.mark.usefixtures("steady_clock")
@pytest.mark.parametrize("options", [{}, {"max_length": 32}])
def test_a_winner_that_measures_too_slow_gives_way_in_a_run_and_is_refused_by_export(
    tuned_distilbert, reviews, monkeypatch, options
):
    slow, real = [], Workload.time

    def first_model_is_slow(self, answer, *how):
        model = getattr(answer, "__self__", None)
        slow.extend([model] if model and not slow else [])
        return 60.0 if model and model in slow else real(self, answer, *how)

    monkeypatch.setattr(Workload, "time", first_model_is_slow)
    result = tinysearch.run(model=tuned_distilbert, data=reviews, students="same", precision="int8", **QUICK, **options)
    refused, winner = result.considered[0], next(each for each in result.considered if each.is_winner)
    assert (refused.ms, refused.fits, result.request_ms <= 50) == (60, False, True)
    assert winner.arch.matrix_weights < refused.arch.matrix_weights if options else winner.arch.length
    assert json.loads((result.path / "tinysearch.json").read_text())["max_length"] == (winner.arch.length or 32)
    for folder in ("again", "again"):
        assert tinysearch.export(out=folder).arch == result.arch
    slow.clear()
    with pytest.raises(BudgetError, match=r"60 ms on cpu \(a request at percentile 95\)"):
        tinysearch.export(out="other", overwrite=True)


@pytest.mark.usefixtures("steady_clock")
def test_an_export_that_fell_back_on_another_offer_is_repeated_exactly(plain_bert, monkeypatch):
    real, data = Limits.measure, write_csv(Path("late.csv"), late_rows(1100, 0))

    def ngrams_are_slow(self, model):
        if model.ngrams:
            raise TooSlowError("Too slow.", 1000, 900, 1.05)
        return real(self, model)

    tinysearch.train(model=plain_bert, data=data, augment=False, time="60s")
    tinysearch.search(latency="900ms", probes=12)
    with monkeypatch.context() as slow:
        slow.setattr(Limits, "measure", ngrams_are_slow)
        first = tinysearch.export(allow_no_gain=True)
    for folder in (first.path, "again"):
        again = tinysearch.export(allow_no_gain=True, out=folder)
        assert (again.ngrams, again.precision, again.score) == (False, first.precision, first.score)
    assert tinysearch.export(overwrite=True).ngrams


@pytest.mark.parametrize(
    ("deciding", "encoder_ms", "share", "length", "reach"),
    [
        (128, 0.2, 0.7, 100, 264),
        (128, 6, 0.7, 62, 400),
        (128, 1.5, 0.5, 50, 200),
        (128, 0, 0.5, 0, 200),
        (60, 0, 0.5, 0, 30),
        (3, 6, 0.9, LEAST_LENGTH, LEAST_LENGTH),
        (128, 6, 0.001, LEAST_LENGTH, LEAST_LENGTH),
    ],
)
def test_the_costlier_part_of_a_slow_model_gives_up_the_tokens_that_it_must(deciding, encoder_ms, share, length, reach):
    """Tokenising up to 400 tokens takes 1.5 ms. The encoder reads 100, and the deciding request is cut at 128."""
    limits = SimpleNamespace(
        fleet=SimpleNamespace(
            is_here=True,
            workload=SimpleNamespace(
                tokens_read=lambda length: min(length, deciding),
                tokens_that_count=deciding if deciding < 128 else np.inf,
            ),
        ),
        search=SimpleNamespace(devices=[SimpleNamespace(request=Request(95, 400, 1, 1.5))]),
        predicted_ms=lambda _, shape, __: 1.5 + encoder_ms * shape.length / 100,
    )
    shape = replace(Architecture.uniform(2, 8, 8, 1, 8), length=100) if encoder_ms else NO_ENCODER
    slow = SimpleNamespace(architecture=shape, max_length=400, has_encoder=bool(length), spec=None, precision="int8")
    shorter, read = Judging(None, shape, limits, Wishes())._shortened(slow, share)
    assert (shorter.length or 0, read) == pytest.approx((length, reach), rel=0.05)


@pytest.mark.parametrize("is_here", [True, False])
def test_a_mean_that_is_slightly_over_gives_up_what_its_device_can_see(plain_bert, is_here):
    texts = [(" ".join([FILLER[0]] * count),) for count in range(1, 101)]
    workload = Workload(
        texts, cutting_at(backend_of(load_tokenizer(str(plain_bert))), 128), TASK, Head(2), percentile="mean"
    )
    limits = SimpleNamespace(
        fleet=SimpleNamespace(workload=workload, is_here=is_here),
        search=SimpleNamespace(devices=[SimpleNamespace(request=Request("mean", 128, 1, 0.01))]),
        predicted_ms=lambda _, shape, __: 0.01 + min(shape.length, workload.shape[0]),
    )
    shape = Architecture.uniform(2, 8, 8, 1, 8)
    slow = SimpleNamespace(architecture=shape, max_length=128, has_encoder=True, spec=None, precision="int8")
    length = Judging(None, shape, limits, Wishes())._shortened(slow, 0.95)[0].length
    read = np.minimum(np.arange(3, 103), length).mean() if is_here else length
    assert 0.9 < read / workload.shape[0] <= 0.95


def test_another_tokenizers_further_tokens_count_as_further_runs(plain_bert):
    tokenizer = cutting_at(backend_of(load_tokenizer(str(plain_bert))), 128)
    finer, request = cutting_at(tokenizer, 128), Request(95, 128, 1.0, 0.1)
    finer.normalizer = normalizers.Replace(" ", f" {FILLER[0]} ")
    workload = Workload([(" ".join([FILLER[0]] * 20),)] * 9, tokenizer, TASK, Head(2))
    runs = [workload.stretched(request, finer, length).runs for length in (None, 33, 22, 10)]
    assert runs == pytest.approx([41 / 22, 1.5, 1, 1])
    assert replace(workload, tokenizer=finer).stretched(request, tokenizer, None) == request


@pytest.mark.parametrize(("rounded_loss", "first"), [(0.501, "int8"), (0.6, "fp32")])
def test_of_two_precisions_that_are_about_as_good_the_faster_leads(rounded_loss, first):
    shape, other = Architecture.uniform(2, 8, 8, 1, 8), Architecture.uniform(1, 8, 8, 1, 8)
    made = [(shape, "fp32", 3.0, 0.5), (other, "int8", 0.5, 0.5005), (shape, "int8", 1.0, rounded_loss)]
    ranked = _ranked([Candidate(arch, precision, ms, 1, loss=loss) for arch, precision, ms, loss in made])
    assert (ranked[0].arch, ranked[0].precision, len(ranked)) == (shape, first, 3)


@pytest.mark.usefixtures("steady_clock")
@pytest.mark.parametrize(("rows", "options"), [(300, {}), (1100, {"vocab_size": 80})])
def test_ngrams_read_to_the_end_with_few_labels_or_a_trimmed_vocabulary(plain_bert, rows, options):
    filler = " ".join(FILLER[:10] * 50)
    data = write_csv(Path("late.csv"), [(f"{filler} {text}", label) for text, label in late_rows(rows, 0)])
    result = tinysearch.run(model=plain_bert, data=data, **QUICK | {"latency": "900ms", "time": "30s"}, **options)
    assert (result.ngrams, result.max_length > 650, result.score > 0.9) == (True, True, True)


@pytest.mark.usefixtures("steady_clock")
def test_tokenising_is_not_priced_lower_for_pushing_the_stand_in_out_of_the_cache(plain_bert, monkeypatch):
    workload = Workload([("a film",)] * 40, cutting_at(backend_of(load_tokenizer(str(plain_bert))), 32), TASK, Head(2))
    for coldness in (0, 0.3):
        extra = [0.0]

        def ms_of(_, texts, coldness=coldness, extra=extra):
            extra.append(coldness if texts else extra[-1] / 2)
            return 3.0 if texts else 0.2 + extra[-2]

        monkeypatch.setattr(timing, "ms_of", ms_of)
        assert workload.request(32, 1.0).outside_ms == pytest.approx(3, rel=0.02)


@pytest.mark.usefixtures("steady_clock")
def test_a_slow_spell_while_tokenising_is_timed_does_not_count_on_top_of_the_margin(plain_bert, monkeypatch):
    workload = Workload([("a film",)] * 40, cutting_at(backend_of(load_tokenizer(str(plain_bert))), 32), TASK, Head(2))
    for slowness in (1, 2.5):
        # The stand-in is given no texts.
        monkeypatch.setattr(timing, "ms_of", lambda _, texts, by=slowness: by * (3.0 if texts else 0.2))
        assert workload.request(32, 1.0).outside_ms == pytest.approx(3)


@pytest.mark.usefixtures("steady_clock")
@pytest.mark.parametrize(("percentile", "is_held"), [(95, True), (50, False)])
def test_a_cut_beside_ngrams_keeps_its_time_when_later_texts_are_longer(plain_bert, percentile, is_held):
    tinysearch.train(model=plain_bert, data=write_csv(Path("many.csv"), make_rows(1100, 0)), augment=False, time="60s")
    found = tinysearch.search(latency="900ms", probes=12, trials=3, percentile=percentile)
    lengths = {each.arch.length for each in found.front}
    assert (lengths == {found.serving.seq_len}) == is_held


@pytest.mark.parametrize(("percentile", "tokens"), [(50, 4), (95, np.inf), ("mean", np.inf)])
def test_reading_less_saves_time_only_where_it_cuts_the_requests_that_count(plain_bert, percentile, tokens):
    tokenizer, texts = cutting_at(backend_of(load_tokenizer(str(plain_bert))), 32), [("a a",)] * 30 + [("a " * 99,)] * 9
    assert Workload(texts, tokenizer, TASK, Head(2), percentile=percentile).tokens_that_count == tokens


def test_a_batch_is_timed_whole_though_the_texts_are_fewer(plain_bert):
    tokenizer, sizes = cutting_at(backend_of(load_tokenizer(str(plain_bert))), 32), set()
    Workload([("a film",)] * 3, tokenizer, TASK, Head(2), batch=10).time(lambda texts: sizes.add(len(texts)))
    assert sizes == {10}


def test_the_mean_is_only_for_whole_requests(workdir):
    assert tinysearch.search(workdir=workdir, speedup="0.2x").devices[0].request.percentile == "mean"
    with pytest.raises(InputError, match="--percentile mean is for whole requests"):
        tinysearch.search(workdir=workdir, latency="50ms", percentile="mean", seq_len=16)


@pytest.mark.parametrize(
    ("teacher_slownesses", "passes"), [((2.0, 1.8), True), ((1.0,), False), ((1.2, 1.2), False), ((2.0, 1.0), False)]
)
def test_a_slow_spell_excuses_a_missed_speedup_only_if_it_slows_the_teacher_as_much(
    workdir, monkeypatch, teacher_slownesses, passes
):
    budget_ms, real = tinysearch.search(workdir=workdir, speedup="0.01x", trials=3).budget_ms, Workload.time
    # A slow spell cannot be had on demand, so its timings are scripted.
    teacher_times = (0.01 * budget_ms * each for each in (*teacher_slownesses, 1.0))
    monkeypatch.setattr("tinysearch.study.limits.time_teacher", lambda *_: next(teacher_times, 0.0))
    monkeypatch.setattr(Profiler, "is_busy", lambda *_: False)
    monkeypatch.setattr(Workload, "time", lambda self, ask, *how: real(self, ask, *how) if how else 1.5 * budget_ms)
    if passes:
        exported = tinysearch.export(workdir=workdir, out="out")
        assert exported.request_ms <= exported.budget_ms == pytest.approx(1.8 * budget_ms)
    else:
        with pytest.raises(BudgetError, match="over the budget"):
            tinysearch.export(workdir=workdir, out="out")


def test_a_slower_teacher_does_not_earn_a_slow_model_a_lucky_timing(workdir, monkeypatch):
    budget_ms, real = tinysearch.search(workdir=workdir, speedup="0.01x", trials=3).budget_ms, Workload.time
    times = (budget_ms * each for each in (1.5, 1.5, 1.5, 0.9))
    monkeypatch.setattr("tinysearch.study.limits.time_teacher", lambda *_: 0.011 * budget_ms)
    monkeypatch.setattr(Profiler, "is_busy", lambda *_: False)
    monkeypatch.setattr(Workload, "time", lambda self, ask, *how: real(self, ask, *how) if how else next(times))
    with pytest.raises(BudgetError, match="over the budget"):
        tinysearch.export(workdir=workdir, out="out")


def test_a_lucky_timing_of_the_requests_does_not_pass_a_slow_model(workdir, monkeypatch):
    tinysearch.search(workdir=workdir, latency="50ms", trials=3)
    times, real = iter([70.0, 45.0, 45.0]), Workload.time
    monkeypatch.setattr(Profiler, "is_busy", lambda *_: False)
    monkeypatch.setattr(Workload, "time", lambda self, answer, *how: real(self, answer, *how) if how else next(times))
    with pytest.raises(BudgetError, match=r"measures 53\.3 ms"):
        tinysearch.export(workdir=workdir)


@pytest.mark.usefixtures("steady_clock")
def test_with_few_labels_an_encoder_that_has_learnt_nothing_gets_no_say(plain_bert):
    tinysearch.train(model=plain_bert, data=write_csv(Path("few.csv"), make_rows(200, 0)), pooling="mean", time="60s")
    loaded = TaskSupernet(Supernet.required(Workdir(Path("tinysearch-run"))), TrainerConfig(), None)
    ngrams, teachers = stored_ngrams(loaded, None, Allowance()), loaded.validation.taught

    def gain_on(outputs):
        marks = Marks.of(loaded.validation, outputs)
        return (
            1
            / Shippable("cut", loaded, loaded.pretrained, "fp32", 64, marks, outputs)
            .with_ngrams(ngrams, 64)
            .temperature
        )

    assert not loaded.rows.valid.labels
    assert gain_on(np.random.default_rng(0).permutation(teachers)) < gain_on(teachers) / 2


@pytest.mark.parametrize(("noise", "accuracy"), [(0, 0.92), (1, 0.84), (100, 0.5)])
def test_a_student_is_foreseen_to_be_as_good_as_it_is(noise, accuracy):
    rng, count = np.random.default_rng(0), 4000
    targets, tokens = rng.integers(2, size=count), Tokens([np.zeros(1, np.int32)] * count, np.ones(count, np.int64))
    teachers, taught = (2 * np.eye(2)[each] + rng.normal(size=(count, 2)) for each in (targets, targets[::-1]))
    own = 0.3 * (taught + noise * rng.normal(size=(count, 2))) + rng.normal(size=(count, 1))
    foreseen = erring_alike(teachers, own, LabelledRows(Encoded.whole(TASK, tokens), targets, taught))
    assert np.mean(foreseen.argmax(1) == targets) == pytest.approx(accuracy, abs=0.025)
