"""Where an evolution begins: its architecture, its weights, and the steps that it can afford for each child."""

import time
from dataclasses import replace

import torch

from tinysearch.architectures import WORDS, Architecture
from tinysearch.config.clock import Allowance
from tinysearch.errors import BudgetError, InputError
from tinysearch.model.encoder import Encoder, corner
from tinysearch.papers.evolution.fitting import MixerFitter
from tinysearch.papers.evolution.pacing import FEWEST_STEPS, USUAL_STEPS
from tinysearch.papers.evolution.resizing import Resizer, widened
from tinysearch.papers.evolution.rounds import RESTART_CURE, ChildTrainer
from tinysearch.results import SearchResult
from tinysearch.supernet.loaded import LoadedSupernet, TaskSupernet
from tinysearch.training.loop import Trainer
from tinysearch.workdir import Unfinished

# Evolved layers train more slowly than the start, by which the steps are planned, and screening takes time too.
_PLANNED_SHARE = 0.7
_TIMED_STEPS = 4


def choose_start(
    loaded: LoadedSupernet, given: Architecture | None, searched: SearchResult | None, resizer: Resizer | None
) -> Architecture:
    if given:
        loaded.supernet.student.check(given)
        if not given.layers:
            raise InputError("A model with no layers has no mixers to evolve. Give another --arch.")
        if resizer and not resizer.predicted_to_fit(given):
            raise BudgetError(f"{given} is far over {resizer.budget.name}. Give a smaller --arch, or leave it out.")
        return given
    if searched or not resizer:
        return searched.arch if searched else loaded.supernet.space.largest
    priced, smallest = resizer.timer.priced, resizer.timer.smallest_within(resizer.budget)
    usual = priced.space.usual_recipe
    recipes = (
        replace(usual, depth=depth, hidden=hidden)
        for hidden in priced.space.hidden_sizes
        for depth in range(usual.depth, 0, -1)
    )
    filled = (priced.fill(recipe, resizer.precision, resizer.budget) for recipe in recipes)
    whole = (each for each in filled if all(layer.mixer and layer.ffn for layer in each.arch.layers))
    return next((each for each in whole if priced.fits(each, resizer.budget)), smallest).arch


def first_weights(
    loaded: LoadedSupernet, start: Architecture, vocab_size: int | None, unfinished: Unfinished, *, may_widen: bool
) -> Encoder:
    """The start's best weights, with the supernet's FFN units that a child may add, and all of its words.

    They are saved, since other commands may change either before an interrupted evolution carries on.
    """
    shape, path = widened(start, loaded.shared.architecture) if may_widen else start, unfinished.checkpoint("first")
    if path.exists():
        return Encoder.load(path, loaded.shared.spec, shape, RESTART_CURE).to(loaded.accelerator.device)
    widest = loaded.sliced(loaded.shared, shape)
    if loaded.solves:
        # A refit has already made up for the units that were cut, so any that come back start silent.
        for layer in shape.layers:
            widest.weights.get(f"{layer.source}/ffn/out", torch.empty(0)).zero_()
    is_trimmed = loaded.supernet.subnet(start, vocab_size) and vocab_size
    best = (replace(loaded, vocab_size=vocab_size) if is_trimmed else loaded).best_weights(start)[0]
    for name, weight in best.weights.items():
        if not (is_trimmed and name == WORDS):
            corner(widest.weights[name], tuple(weight.shape)).copy_(weight)
    widest.save(path)
    return widest


def judging_by_labels(loaded: LoadedSupernet) -> Trainer:
    """Where labels can judge, its validation ignores the teacher, from which a child that does better must stray."""
    if not isinstance(loaded, TaskSupernet) or not loaded.rows.valid.labels or loaded.teacher_knows_validation:
        return loaded.trainer
    answers = replace(loaded.answered("valid"), path=None)
    answers = replace(answers, outputs={"valid": answers.held_out("valid")[:0]})
    return replace(loaded.trainer, validation=answers.validation(loaded.tokenizer))


def affordable_steps(
    children: ChildTrainer, fitter: MixerFitter, start: Architecture, count: int, allowance: Allowance
) -> int:
    """Time the start, and give the steps for each candidate with which all of them fit the time."""
    if allowance.deadline is None:
        return USUAL_STEPS
    seconds = []
    for steps in (1, 1, 1 + _TIMED_STEPS):
        started = time.monotonic()
        children.assess(children.train_child(fitter, start, steps, "the start") or fitter.child(start))
        seconds.append(time.monotonic() - started)
    each_step = max(seconds[2] - seconds[1], 1e-3) / _TIMED_STEPS
    each_child = _PLANNED_SHARE * (allowance.seconds_left or 0) / count
    most = max(USUAL_STEPS, children.trainer.steps_in(2))
    return max(FEWEST_STEPS, min(1 + int((each_child - seconds[1]) / each_step), most))
