"""Where an evolution begins: its architecture and its weights."""

from dataclasses import replace

from tinysearch.architectures import WORDS, Architecture
from tinysearch.errors import BudgetError, InputError
from tinysearch.model.encoder import Encoder
from tinysearch.papers.evolution.candidates import RESTART_CURE
from tinysearch.papers.evolution.resizing import Resizer
from tinysearch.results import SearchResult
from tinysearch.supernet.loaded import LoadedSupernet
from tinysearch.workdir import Unfinished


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
    loaded: LoadedSupernet, start: Architecture, vocab_size: int | None, unfinished: Unfinished
) -> Encoder:
    """Give the start's best weights, with all of the supernet's words.

    They are saved, since other commands may change them before an interrupted evolution carries on.
    """
    if not (path := unfinished.checkpoint("first")).exists():
        weights = loaded.best_weights(start)[0].weights
        if vocab_size and loaded.supernet.subnet(start, vocab_size):
            weights = replace(loaded, vocab_size=vocab_size).best_weights(start)[0].weights | {WORDS: weights[WORDS]}
        Encoder(loaded.shared.spec, start, weights).save(path)
    return Encoder.load(path, loaded.shared.spec, start, RESTART_CURE).to(loaded.accelerator.device)
