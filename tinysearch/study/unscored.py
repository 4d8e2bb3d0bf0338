"""What fits a budget before there is a supernet to score anything."""

from dataclasses import replace

from tinysearch.architectures import Architecture, Recipe
from tinysearch.architectures.weights import count_parameters
from tinysearch.results import Candidate
from tinysearch.study.budget import Budget
from tinysearch.study.finalists import Timer

BERT_BASE = Architecture.uniform(12, 768, 3072, 12, 768)
_WELL_KNOWN = {
    "BERT-base": BERT_BASE,
    "DistilBERT": Architecture.uniform(6, 768, 3072, 12, 768),
    "MiniLM-L12": Architecture.uniform(12, 384, 1536, 12, 384),
    "BERT-small": Architecture.uniform(4, 512, 2048, 8, 512),
    "MiniLM-L6": Architecture.uniform(6, 384, 1536, 12, 384),
    "BERT-mini": Architecture.uniform(4, 256, 1024, 4, 256),
    "BERT-tiny": Architecture.uniform(2, 128, 512, 2, 128),
}
_DEPTHS_AND_WIDTHS = ((12, 768), (6, 768), (6, 384), (4, 256), (2, 128))


def what_fits(timer: Timer, budget: Budget) -> tuple[list[Candidate], list[Candidate]]:
    """The largest shapes that measure within the budget, largest first, and the well-known models predicted to."""
    priced, precisions = timer.priced, timer.priced.fleet.precisions
    precision = min(precisions, key=lambda each: priced.promise(BERT_BASE, each, budget))
    recipes = [Recipe(hidden, 64, depth) for depth, hidden in _DEPTHS_AND_WIDTHS]
    filled = [(recipe, priced.fill(recipe, precision, budget)) for recipe in recipes]
    # With no scores to say otherwise, a stack too starved for attention in every layer is no answer.
    fitting = [
        recipe
        for recipe, each in filled
        if priced.fits(each, budget) and all(layer.mixer and layer.ffn for layer in each.arch.layers)
    ]
    shapes = [found for recipe in fitting if (found := timer.confirm(recipe, precision, budget))]
    shapes.sort(key=lambda each: -count_parameters(priced.spec.backbone, each.arch))
    known = [
        replace(priced.price(shape, each), name=name) for name, shape in _WELL_KNOWN.items() for each in precisions
    ]
    return shapes or [timer.smallest_within(budget)], [each for each in known if priced.fits(each, budget)]
