"""The evolution of mixers, and `evolve` through to an export."""

import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import optuna
import pytest
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

import tinysearch
from support import FILLER, VOCABULARY, call, make_rows
from tinysearch import Architecture, Attention, Convolution
from tinysearch.architectures import WORDS
from tinysearch.config.clock import Allowance
from tinysearch.papers.evolution.breeding import Evolution
from tinysearch.papers.evolution.candidates import CandidateTrainer
from tinysearch.papers.evolution.start import first_weights
from tinysearch.study.finalists import Timer
from tinysearch.study.judge import judging_trainer
from tinysearch.study.winners import Winners
from tinysearch.supernet.records import Supernet
from tinysearch.training.loop import TrainerConfig
from tinysearch.verbs.loading import load_supernet
from tinysearch.workdir import Unfinished, Workdir

START = Architecture.uniform(2, 32, 32, 2, 16)


def trials_in(folder):
    (journal,) = folder.rglob("evolve-*.journal")
    return optuna.load_study(study_name="evolve", storage=JournalStorage(JournalFileBackend(str(journal)))).trials


def test_labels_alone_judge_the_candidates(workdir):
    loaded = load_supernet(Supernet.required(Workdir(workdir)), TrainerConfig())
    judged = judging_trainer(loaded).validation
    assert np.isfinite(loaded.trainer.validation.taught).all()
    assert (len(judged), np.isfinite(judged.taught).any()) == (len(loaded.rows.valid), False)


def test_trials_on_plain_text_learn_only_the_commonest_words(plain_bert, corpus, monkeypatch):
    monkeypatch.setattr("tinysearch.training.text_trainers._TRIAL_WORDS", 8)
    options = {"objective": "mlm", "init": "random", "max_length": 16, "workdir": "work"}
    tinysearch.finetune(model=plain_bert, data=corpus, arch=START, steps=1, **options)
    loaded = load_supernet(Supernet.required(Workdir(Path("work"))), TrainerConfig())
    whole, (trainer, narrow) = loaded.pretrained, loaded.trainer.for_trials(loaded.pretrained)
    assert 8 <= len(narrow.weights[WORDS]) == len(narrow.weights["head/out_bias"]) < len(VOCABULARY)
    posed = next(trainer.batches(0))
    size = len(posed.rows)
    text = loaded.trainer.corpus.without_rare(loaded.trainer.corpus.shuffled(0, size, 0)).batch(np.arange(size))
    labels, ids = posed.inputs["labels"], text.inputs["input_ids"]
    asked = labels >= 0
    assert asked.any() and not np.isin(labels[asked], trainer.special_ids).any()
    assert narrow.weights[WORDS][labels[asked]].equal(whole.weights[WORDS][ids[asked]])


def test_from_random_weights_it_finds_a_mixer_that_reads_the_neighbours(plain_bert, tmp_path):
    """Each word is followed by one other, and sentences begin anywhere, so only a neighbour gives a word away."""
    rng, words = random.Random(0), FILLER
    lines = (" ".join((words * 2)[(first := rng.randrange(len(words))) : first + 7]) for _ in range(800))
    (corpus := tmp_path / "cycles.txt").write_text("\n".join(lines))
    options = {"objective": "mlm", "init": "random", "max_length": 16, "token_budget": 256, "learning_rate": 1e-2}
    result = tinysearch.evolve(model=plain_bert, data=corpus, arch=START, trials=12, steps=50, **options)
    assert any(isinstance(layer.mixer, Convolution) for layer in result.arch.layers)
    assert result.baseline_arch == START
    assert result.score > result.baseline_score + 0.5
    assert tinysearch.finetune(steps=1).score >= result.score - 0.01


def test_a_slow_timing_does_not_thin_the_searchs_winner(workdir, exported, monkeypatch):
    usual = Timer.measure

    def slow(timer, shape, precision):
        return replace(usual(timer, shape, precision)[0], measured_ms=60, each_measured_ms=(60,)), (66,)

    monkeypatch.setattr(Timer, "measure", slow)
    assert tinysearch.evolve(workdir=workdir, trials=2, steps=1, probes=12).arch == exported.arch
    with pytest.raises(tinysearch.BudgetError):
        tinysearch.evolve(workdir=workdir, trials=2, steps=1, probes=12, headroom="50%")


def test_children_are_new_seeded_of_one_size_and_of_every_kind():
    evolution, losses = Evolution(START, seed=1), {}
    for number in range(40):
        child = evolution.child(losses)
        assert child == evolution.child(losses) and child not in {START, *losses}
        losses[child] = random.Random(number).random()
    assert {(type(layer.mixer).__name__, layer.mixer.width) for each in losses for layer in each.layers} == {
        (kind, 16) for kind in ("Attention", "GraphAttention", "Convolution")
    }


@pytest.mark.parametrize("seed", range(3))
def test_selection_reaches_what_no_first_child_could_be(seed):
    evolution, losses = Evolution(Architecture.uniform(5, 32, 32, 2, 16), seed), {}
    for _ in range(150):
        child = evolution.child(losses)
        losses[child] = sum(not isinstance(layer.mixer, Convolution) for layer in child.layers)
    assert min(list(losses.values())[:8]) >= 2 and min(losses.values()) == 0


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


def test_training_the_start_during_a_pause_changes_no_candidate(plain_bert, corpus, tmp_path, monkeypatch):
    options = {"model": plain_bert, "data": corpus, "objective": "mlm", "max_length": 16, "arch": START}
    tinysearch.evolve(**options, trials=6, steps=1, workdir="whole")
    usual = CandidateTrainer.evolve
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(CandidateTrainer, "evolve", lambda *given: (usual(*given[:3], 3, *given[4:]), 1 / 0))
        tinysearch.evolve(**options, trials=6, steps=1, workdir="paused")
    tinysearch.finetune(**options, steps=3, workdir="paused")
    tinysearch.evolve(**options, trials=6, steps=1, workdir="paused")
    whole, paused = ([trial.value for trial in trials_in(tmp_path / each)] for each in ("whole", "paused"))
    assert len(set(whole)) == 6 and paused == pytest.approx(whole)


def test_a_timed_evolution_gives_its_candidates_the_steps_that_it_can_afford(workdir, tmp_path):
    loaded = load_supernet(Supernet.required(Workdir(workdir)), TrainerConfig())
    trainer = CandidateTrainer(loaded.trainer, loaded.refitted(START), lambda _: 1e-3, Unfinished(tmp_path))
    assert [trainer.affordable_steps(10, Allowance.starting_now(each), 500) for each in (0, 1e6)] == [1, 500]


def test_an_evolved_start_evolves_further_against_standard_attention(plain_bert, corpus):
    start = replace(START, layers=tuple(replace(each, mixer=Convolution(2, 8, 3)) for each in START.layers))
    options = {"objective": "mlm", "init": "random", "max_length": 16, "token_budget": 128}
    result = tinysearch.evolve(model=plain_bert, data=corpus, arch=start, trials=4, steps=2, **options)
    assert result.baseline_arch == START
    assert {start, START} < {each.arch for each in result.finalists}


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
    first = first_weights(loaded, START, words, Unfinished(workdir / "scratch"))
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


def test_a_final_that_broke_off_breeds_no_more_candidates(workdir, monkeypatch):
    usual, options = CandidateTrainer.evolve, {"workdir": workdir, "trials": 6, "steps": 1, "probes": 12}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(CandidateTrainer, "evolve", lambda *given: usual(*given[:-1], Allowance.starting_now(0)))
        patch.setattr("tinysearch.verbs.evolve.keep_weights", lambda *_: 1 / 0)
        tinysearch.evolve(**options)
    assert tinysearch.evolve(**options).candidates == 1


def test_a_child_that_is_not_finite_costs_one_trial(plain_bert, corpus, tmp_path, monkeypatch):
    usual, made = CandidateTrainer.untrained, []

    def second_is_broken(trainer, architecture):
        made.append(child := usual(trainer, architecture))
        if len(made) == 2:
            child.weights["0/ffn/in"].fill_(float("inf"))
        return child

    monkeypatch.setattr(CandidateTrainer, "untrained", second_is_broken)
    options = {"objective": "mlm", "init": "random", "max_length": 16, "token_budget": 128}
    result = tinysearch.evolve(model=plain_bert, data=corpus, arch=START, trials=9, steps=2, **options)
    assert ["loss" in trial.user_attrs for trial in trials_in(tmp_path)] == [True, False, *[True] * 7]
    assert (result.candidates, result.metric, result.budget_ms) == (9, "negative_loss", None)
    assert tinysearch.finetune(steps=2).arch == result.arch


@pytest.mark.parametrize(("given", "wanted"), [({}, "mean"), ({"pooling": "first"}, "first")])
def test_a_new_head_on_convolutions_reads_the_whole_text(plain_bert, corpus, reviews, given, wanted):
    shape = replace(START, layers=tuple(replace(each, mixer=Convolution(2, 8, 3)) for each in START.layers))
    options = {"objective": "mlm", "init": "random", "max_length": 16, "workdir": "general"}
    backbone = tinysearch.finetune(model=plain_bert, data=corpus, arch=shape, steps=1, **options).path
    tinysearch.finetune(model=backbone, data=reviews, arch=shape, steps=1, workdir="task", **given)
    assert Supernet.required(Workdir(Path("task"))).student.spec.head.pooling == wanted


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
