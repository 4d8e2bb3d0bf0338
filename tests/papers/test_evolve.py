"""OP-NAS, and `evolve` through to an export."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import optuna
import pytest
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

import tinysearch
from support import VOCABULARY, call, make_rows
from tinysearch import Architecture, Attention, GraphAttention, Layer, parse_formula
from tinysearch.architectures.mutation import places
from tinysearch.config.clock import Allowance
from tinysearch.papers.evolution.final import choose_winner
from tinysearch.papers.evolution.fitting import MixerFitter
from tinysearch.papers.evolution.op_nas import Draw, Evolution, Priorities, Scored
from tinysearch.papers.evolution.pacing import Pacer, child_rate
from tinysearch.papers.evolution.rounds import ChildTrainer
from tinysearch.papers.evolution.start import first_weights, judging_by_labels
from tinysearch.results import Evolved
from tinysearch.study.finalists import Timer
from tinysearch.study.winners import Winners
from tinysearch.supernet.finetuning import further_rate
from tinysearch.supernet.records import Supernet
from tinysearch.training.loop import TrainerConfig
from tinysearch.verbs.loading import load_supernet
from tinysearch.workdir import Unfinished, Workdir

START = Architecture.uniform(2, 32, 32, 2, 16)


def single(text):
    return Architecture(8, (Layer(0, GraphAttention(1, 8, parse_formula(text)), 8),))


def trials_in(folder):
    (journal,) = folder.rglob("evolve-*.journal")
    return optuna.load_study(study_name="evolve", storage=JournalStorage(JournalFileBackend(str(journal)))).trials


def arch_of(trial):
    return Architecture.from_written(trial.user_attrs["arch"])


def test_priority_takes_operations_not_yet_drawn_first_and_then_favours_the_better():
    # Of parent and child. The highest score is not the greatest gain.
    scores = {"softsign": (0.1, 0.4), "logsigmoid": (0.9, 0.8), "neg": (0.5, None)}
    history = [Scored(single("softsign(Q + K) / s"), (Draw(0, (), op),), *pair) for op, pair in scores.items()] * 3
    priorities, rng = Priorities(history), random.Random(0)
    # Every one of them has inherited the scaling there.
    assert {priorities.choose(0, (), [*scores, "scale"], rng) for _ in range(20)} == {"scale"}
    assert Counter(priorities.choose(0, (), list(scores), rng) for _ in range(100))["softsign"] > 90


def test_a_child_names_the_layer_the_place_and_the_operation_that_were_drawn():
    evolution, parent, in_place = Evolution(START, seed=0, kind_change_chance=0), Scored(START, (), None, 0.7), 0
    for number in range(50):
        child = evolution.child(number, [parent], {START})
        ((source, place, op),) = child.draws
        (changed,) = set(child.architecture.layers) - set(START.layers)
        assert (changed.source, child.parent_score) == (source, 0.7)
        in_place += (place, op) in {(at, node.op) for at, node in places(changed.mixer.formula)}
    # The canonical form undoes a few, such as a second transpose.
    assert in_place >= 45


def test_steps_shrink_only_when_children_prove_too_slow_for_the_time():
    pacer, fixed, hour = Pacer(100), Pacer(100, are_fixed=True), Allowance.starting_now(3600)
    assert pacer.steps_each(1000, hour) == 100
    for each in (pacer, fixed):
        each.record(100, seconds=200)
    assert [pacer.steps_each(children, hour) for children in (10, 50, 5000)] == [100, 32, 3]
    assert pacer.steps_each(5, hour, factor=3) == 300
    assert pacer.steps_each(5, hour, or_up_to=200) == 200
    pacer.record(100, seconds=200, other_seconds=40)
    assert pacer.steps_each(50, hour) == 22
    assert fixed.steps_each(50, hour) == pacer.steps_each(50, Allowance()) == 100


def test_new_mixers_win_only_if_they_beat_attention_in_score_and_in_loss():
    start, lucky, better, broken = (
        Evolved(START, 0.88, 0.3),
        Evolved(single("softsign(Q + K)"), 0.9, 0.31),
        Evolved(single("logsigmoid(Q + K)"), 0.89, 0.29),
        Evolved(single("Q + K"), None, None),
    )
    assert choose_winner([lucky, start, broken], START) == start
    assert choose_winner([lucky, start, better], START) == better
    assert choose_winner([better, lucky], START) == lucky
    assert choose_winner([lucky, start], lucky.arch) == lucky
    assert choose_winner([broken], START) is None


def test_a_short_training_takes_a_gentler_rate_unless_one_is_stated(workdir):
    supernet = Supernet.required(Workdir(workdir))
    usual, stated = (load_supernet(supernet, TrainerConfig(learning_rate=each)) for each in (None, 0.01))
    shares = [child_rate(usual, START, steps) / further_rate(usual, START) for steps in (3, 150, 9000)]
    assert shares == pytest.approx([0.1, 0.5, 1])
    assert child_rate(stated, START, 3) == 0.01


def test_labels_judge_the_children_unless_the_teacher_has_memorised_them(workdir, monkeypatch):
    loaded = load_supernet(Supernet.required(Workdir(workdir)), TrainerConfig())
    for knows in (True, False):
        monkeypatch.setattr(type(loaded), "teacher_knows_validation", knows)
        judged = judging_by_labels(loaded).validation
        assert (len(judged), np.isfinite(judged.taught).any()) == (len(loaded.rows.valid), knows)


def test_a_slow_timing_does_not_thin_the_searchs_winner(workdir, exported, monkeypatch):
    usual = Timer.measure

    def slow(timer, shape, precision):
        return replace(usual(timer, shape, precision)[0], measured_ms=60, each_measured_ms=(60,)), (66,)

    monkeypatch.setattr(Timer, "measure", slow)
    assert tinysearch.evolve(workdir=workdir, trials=2, steps=1, probes=12).arch == exported.arch
    with pytest.raises(tinysearch.BudgetError):
        tinysearch.evolve(workdir=workdir, trials=2, steps=1, probes=12, headroom="50%")


def test_children_are_new_seeded_of_one_size_and_of_every_kind():
    evolution, history = Evolution(START, seed=1), []
    for number in range(40):
        arguments = number, history[: number // 8 * 8], {START, *(each.architecture for each in history)}
        history.append(Scored(*evolution.child(*arguments), random.Random(number).random()))
        assert history[-1][:3] == evolution.child(*arguments)
    mixers = [layer.mixer for each in history for layer in each.architecture.layers]
    assert len({each.architecture for each in history}) == 40
    assert {(type(each).__name__, each.width) for each in mixers} == {
        (kind, 16) for kind in ("Attention", "GraphAttention", "Convolution")
    }


def test_it_starts_from_the_searchs_winner_keeps_its_budget_and_goes_on_to_an_export(workdir, exported, capsys):
    code, result, err = call(
        capsys, "evolve", "--workdir", workdir, "--trials", 10, "--steps", 3, "--probes", 12, "--json"
    )
    assert code == 0, err
    assert f"Evolving the mixers of {exported.arch}" in err
    assert (result["candidates"], result["budget_ms"]) == (10, 50)
    assert result["measured_ms"] <= 50
    assert result["score"] in (result["baseline_score"], result["finalists"][0]["score"])
    assert all(
        isinstance(layer.mixer, Attention | None) for layer in Architecture.from_json(result["baseline_arch"]).layers
    )
    assert tinysearch.finetune(workdir=workdir, steps=3).score >= result["score"] - 0.05
    assert tinysearch.export(workdir=workdir).arch.to_json() == result["arch"]
    assert tinysearch.bench(
        arch=result["finalists"][0]["arch"], workdir=workdir, precision=result["precision"]
    ).predicted_ms


def test_cheaper_mixers_get_wider_ffns_even_when_the_start_is_trained_during_a_pause(
    plain_bert, corpus, tmp_path, monkeypatch
):
    start = Architecture.uniform(2, 32, 62, 4, 32)
    options = {"model": plain_bert, "data": corpus, "objective": "mlm", "max_length": 16, "arch": start}
    limits = {"max_size": "9MB", "probes": 12, "trials": 16, "steps": 1}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(ChildTrainer, "_written_back", lambda *_: 1 / 0)
        tinysearch.evolve(**options, **limits)
    first_round = [trial.value for trial in trials_in(tmp_path)]
    tinysearch.finetune(**options, steps=3)
    result = tinysearch.evolve(**options, **limits)
    assert [trial.value for trial in trials_in(tmp_path)[:8]] == first_round
    by_width = {62: set(), 64: set()}
    for shape in map(arch_of, trials_in(tmp_path)):
        by_width[shape.layers[0].ffn].add(sum(layer.mixer.projections for layer in shape.layers))
    assert max(by_width[64]) < 6 <= max(by_width[62])
    wider = next(arch_of(trial) for trial in trials_in(tmp_path) if arch_of(trial).layers[0].ffn == 64)
    assert start in [each.arch for each in result.finalists]
    tinysearch.finetune(arch=wider, steps=1)
    assert tinysearch.export(arch=wider, precision="fp32").arch == wider


def test_training_that_harms_cannot_leave_a_winner_worse_than_the_start(workdir):
    before = tinysearch.finetune(workdir=workdir, steps=3)
    result = tinysearch.evolve(workdir=workdir, trials=2, steps=5, probes=12, learning_rate=0.1)
    assert next(each.score for each in result.finalists if each.arch == before.arch) == pytest.approx(before.score)
    assert result.score >= before.score
    assert tinysearch.export(workdir=workdir).arch == result.arch == before.arch
    assert before.path.exists()


def test_it_starts_from_weights_that_were_trained_with_a_trimmed_vocabulary(workdir):
    supernet, words = Supernet.required(Workdir(workdir)), len(VOCABULARY) - 2
    tinysearch.finetune(workdir=workdir, arch=START, vocab_size=words, steps=30)
    trained, _ = load_supernet(supernet, TrainerConfig(), vocab_size=words).best_weights(START)
    loaded = load_supernet(supernet, TrainerConfig())
    first = first_weights(loaded, START, words, Unfinished(workdir / "scratch"), may_widen=False)
    assert first.spec == loaded.spec
    assert first.weights["head/out"].equal(trained.weights["head/out"])
    assert not first.weights["head/out"].equal(loaded.best_weights(START)[0].weights["head/out"])


def test_a_winner_with_no_layers_is_refused_and_keeps_its_budget(workdir, refused):
    supernet = Supernet.required(Workdir(workdir))
    winners = Winners.of(supernet)
    winners = replace(winners, results=(replace(winners.results[0], arch=Architecture(32, ())),))
    winners.save(supernet)
    refused(["evolve", "--workdir", workdir], "no layers", "--students same")
    assert Winners.of(supernet) == winners


def test_a_final_that_broke_off_does_not_reopen_the_rounds(workdir, monkeypatch):
    usual, options = ChildTrainer.evolve, {"workdir": workdir, "trials": 6, "steps": 1, "probes": 12}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(ChildTrainer, "evolve", lambda *given: usual(*given[:-1], Allowance.starting_now(0)))
        patch.setattr("tinysearch.verbs.evolve.keep_weights", lambda *_: 1 / 0)
        tinysearch.evolve(**options)
    assert tinysearch.evolve(**options).candidates == 1


def test_a_child_that_is_not_finite_costs_one_trial(plain_bert, corpus, tmp_path, monkeypatch):
    usual, made = MixerFitter.child, []

    def second_is_broken(store, architecture):
        made.append(child := usual(store, architecture))
        if len(made) == 2:
            child.weights["0/ffn/in"].fill_(float("inf"))
        return child

    monkeypatch.setattr(MixerFitter, "child", second_is_broken)
    options = {"objective": "mlm", "init": "random", "max_length": 16, "token_budget": 128}
    result = tinysearch.evolve(model=plain_bert, data=corpus, arch=START, trials=9, steps=2, **options)
    assert [trial.user_attrs["finite"] for trial in trials_in(tmp_path)] == [True, False, *[True] * 7]
    assert (result.candidates, result.metric, result.budget_ms) == (9, "negative_loss", None)
    assert tinysearch.finetune(steps=2).arch == result.arch


def test_the_published_backbone_trains_from_random_weights_and_exports(plain_bert, reviews):
    options = {"arch": "autobert-zero-16", "token_budget": 256}
    tinysearch.finetune(model=plain_bert, data=reviews, init="random", steps=40, **options)
    result = tinysearch.export(arch="autobert-zero-16", precision="fp32", format="onnx,hf")
    assert len(result.arch.layers) == 12
    texts = [text for text, _ in make_rows(8, seed=5)]
    shipped, trained = (tinysearch.load(result.path, backend=each).predict(texts) for each in ("onnx", "torch"))
    assert [each.label for each in shipped] == [each.label for each in trained]
    assert [each.score for each in shipped] == pytest.approx([each.score for each in trained], abs=1e-4)


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--latency", "5ms,9ms"], "one budget"),
        (["--objective", "kd"], "attention scores"),
        (["--arch", "autobert-zero"], "--init random"),
    ],
)
def test_what_cannot_be_evolved_is_refused(workdir, refused, flags, phrase):
    refused(["evolve", "--workdir", workdir, *flags], phrase)
