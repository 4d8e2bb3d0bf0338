"""The choice between fp32 and int8, made on the very weights that will ship."""

import math

from tinysearch.architectures import Precision
from tinysearch.errors import BudgetError
from tinysearch.exporting.checks import LARGE_DROP, would_fit
from tinysearch.graph.builder import fits_in_a_file
from tinysearch.model.encoder import Encoder
from tinysearch.profiling.targets import Fleet
from tinysearch.progress import say, warn
from tinysearch.study.scoring import assess_graph
from tinysearch.study.winners import Choice
from tinysearch.supernet.loaded import LoadedSupernet

_MOST_INT8_DROP = 0.005
_TIMING_SECONDS = 0.5
# int8 changes about one answer in fifty either way, so by chance a score on n rows moves by up to this over root n.
_CHANCE = 0.3


def choose_precision(loaded: LoadedSupernet, choice: Choice, subnet: Encoder, fleet: Fleet) -> Precision:
    """Take the precision that was stated or searched, or else the faster. int8 must then prove as accurate as fp32."""
    if not fits_in_a_file(subnet.spec, subnet.architecture, "fp32"):
        return "int8" if "int8" in fleet.precisions else "fp32"
    if _wanted(loaded, choice, fleet) == "fp32":
        return "fp32"
    batch, both = fleet.first.serving.batch, tuple[Precision, ...](("int8", "fp32"))
    rounded, exact = (assess_graph(subnet, each, fleet.dialect, loaded.judge, batch).score for each in both)
    scores = f"On validation rows these weights score {rounded:.3f} in int8 and {exact:.3f} in fp32"
    if rounded >= exact - _MOST_INT8_DROP:
        say(f"{scores}.")
    elif "fp32" in fleet.precisions and would_fit(choice, loaded.spec, "fp32", fleet):
        say(f"{scores}, so they are exported in fp32.")
        return "fp32"
    elif "fp32" in fleet.precisions and rounded < exact - LARGE_DROP:
        raise BudgetError(
            f"{scores}, and fp32 is over the budget, so nothing was exported. Run `tinysearch train` and `search` "
            "again, or give --precision int8 to accept the loss."
        )
    elif rounded < exact - _CHANCE / math.sqrt(len(loaded.judge.validation_tokens)):
        warn(f"{scores}. To avoid that loss, search with --precision fp32.")
    return "int8"


def _wanted(loaded: LoadedSupernet, choice: Choice, fleet: Fleet) -> Precision:
    if len(fleet.precisions) == 1:
        return fleet.precisions[0]
    if choice.search:
        return choice.search.precision
    for target in fleet:
        ms = {
            each: target.measure(loaded.spec, choice.architecture, each, fleet.dialect, _TIMING_SECONDS)[1]
            for each in fleet.precisions
        }
        if ms["int8"] >= ms["fp32"]:
            return "fp32"
    return "int8"
