"""The final of an evolution: its best children, its start and standard attention all train again from one store."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from tinysearch.architectures import Architecture
from tinysearch.config.clock import Allowance
from tinysearch.errors import BudgetError, TinysearchError
from tinysearch.model.encoder import Encoder
from tinysearch.papers.evolution.fitting import MixerFitter
from tinysearch.papers.evolution.op_nas import Scored, attention_like
from tinysearch.papers.evolution.pacing import USUAL_STEPS, Pacer
from tinysearch.papers.evolution.resizing import Resizer
from tinysearch.papers.evolution.rounds import RESTART_CURE, ChildTrainer
from tinysearch.progress import say
from tinysearch.results import Candidate, Evolved, EvolveResult
from tinysearch.supernet.loaded import LoadedSupernet
from tinysearch.training.history import Assessment
from tinysearch.training.loop import Trainer
from tinysearch.workdir import Unfinished, discard

_FINALISTS, _FINAL_FACTOR = 3, 3
# With the start and the baseline.
_FINAL_TRAININGS = _FINALISTS + 2
_TIMING_SECONDS = 1.5
_TIE, _CLEAR_GAIN = 1e-6, 0.005
# The final's steps, in those of one child.
FINAL_COST = _FINAL_FACTOR * _FINAL_TRAININGS


@dataclass(frozen=True)
class FinalRound:
    """`timed` holds the finalists and the baseline, if there is a budget."""

    winner: Evolved
    baseline: Evolved
    finalists: list[Evolved]
    timed: dict[Architecture, Candidate]

    def result(self, metric: str, candidates: int, steps: int, resizer: Resizer | None) -> EvolveResult:
        assert self.winner.score is not None and self.baseline.score is not None
        ms = {architecture: candidate.measured_ms for architecture, candidate in self.timed.items()}
        return EvolveResult(
            arch=self.winner.arch,
            metric=metric,
            score=self.winner.score,
            baseline_arch=self.baseline.arch,
            baseline_score=self.baseline.score,
            candidates=candidates,
            steps=steps,
            precision=resizer.precision if resizer else None,
            budget_ms=resizer.budget.ms if resizer else None,
            measured_ms=ms.get(self.winner.arch),
            baseline_ms=ms.get(self.baseline.arch),
            finalists=tuple(replace(each, measured_ms=ms.get(each.arch)) for each in self.finalists),
        )


def hold_final(
    children: ChildTrainer,
    fitter: MixerFitter,
    history: Sequence[Scored],
    start: Architecture,
    resizer: Resizer | None,
    pacer: Pacer,
    allowance: Allowance,
) -> FinalRound:
    unfinished = children.unfinished
    shapes = unfinished.once("finalists", lambda: [each.written for each in _finalists(history, start, resizer)])
    began = time.monotonic()
    untrained = unfinished.once("start-assessed", lambda: list(children.trainer.assess(fitter.child(start), start)))
    training = allowance.reserving(_FINAL_TRAININGS * (time.monotonic() - began + _TIMING_SECONDS * bool(resizer)))
    plan = partial(pacer.steps_each, _FINAL_TRAININGS, training, _FINAL_FACTOR, or_up_to=_FINAL_FACTOR * USUAL_STEPS)
    steps = unfinished.once("final-steps", plan)
    # Later children inherit more, so the finalists all start again from the first store.
    compete = partial(_compete, children, fitter, steps, {start: Assessment(*untrained)})
    finalists = sorted(map(compete, map(Architecture.from_written, shapes)), key=_merit, reverse=True)
    baseline = compete(_with_attention(finalists[0].arch if finalists else start))
    if baseline.score is None:
        raise TinysearchError("Even standard attention's loss did not stay finite. Lower --learning-rate.")
    timed, fits = {}, True
    if resizer:
        timed = {each.arch: resizer.timer.measure(each.arch, resizer.precision)[0] for each in finalists}
        timed[baseline.arch], promises = resizer.timer.measure(baseline.arch, resizer.precision)
        fits = resizer.budget.admits(resizer.budget.tightest(promises), timed[baseline.arch].size_bytes)
    if not fits and baseline not in finalists:
        say("At the best finalist's size, standard attention does not keep the budget, so it cannot win.")
    winner = choose_winner([*finalists, *[baseline] * fits], start)
    if winner is None:
        raise BudgetError("No candidate measured within the budget. Raise it, or start from a smaller --arch.")
    if not winner.arch.is_evolved:
        say("No candidate did better than standard attention, so that stands.")
    return FinalRound(winner, baseline, finalists, timed)


def choose_winner(contenders: Sequence[Evolved], start: Architecture) -> Evolved | None:
    """New mixers must beat the start and standard attention in loss too: the best of several scores is partly luck."""
    finite = [each for each in contenders if each.loss is not None]
    known = max((each for each in finite if each.arch == start or not each.arch.is_evolved), key=_merit, default=None)
    eligible = (each for each in finite if known is None or (each.loss or 0) < (known.loss or 0))
    return max(filter(None, (known, *eligible)), key=_merit, default=None)


def keep_weights(loaded: LoadedSupernet, winner: Evolved, judge: Trainer, unfinished: Unfinished) -> None:
    """As in `finetune`, an architecture's weights are replaced only by ones that validate better."""
    supernet, shape, merit = loaded.supernet, winner.arch, _merit(winner)
    subnet = Encoder.load(unfinished.checkpoint(f"finalist-{shape.key}-done"), loaded.shared.spec, shape, RESTART_CURE)
    was_trained = False
    if supernet.subnet(shape, None) or supernet.own_weights(shape).exists():
        earlier, was_trained = loaded.best_weights(shape)
        if judge.assess(earlier, shape).merit >= merit - _TIE:
            say("Earlier weights of this architecture validate no worse, so they are kept.")
            return
    subnet.save(supernet.own_weights(shape))
    if was_trained:
        say("These weights validate better than those from `finetune`, and replace them.")
        discard(supernet.subnet_folder(shape, None))


def _finalists(history: Sequence[Scored], start: Architecture, resizer: Resizer | None) -> list[Architecture]:
    """The best evolved ones that measure within the budget, and the start, which they must beat too."""

    def fitted(architecture: Architecture) -> Architecture | None:
        if resizer is None:
            return architecture
        measured = resizer.measured_to_fit(architecture)
        return measured.arch if measured else None

    finite = {each.architecture: each.score for each in history if each.score is not None}
    leaders = sorted(finite, key=finite.__getitem__, reverse=True)[: 3 * _FINALISTS]
    best = islice(filter(None, (fitted(each) for each in leaders if each.is_evolved)), _FINALISTS)
    return list(dict.fromkeys(filter(None, (*best, fitted(start)))))


def _compete(
    children: ChildTrainer,
    fitter: MixerFitter,
    steps: int,
    untrained: Mapping[Architecture, Assessment],
    architecture: Architecture,
) -> Evolved:
    def train() -> list[float] | None:
        child = children.train_child(fitter, architecture, steps, "a finalist")
        trained = (children.trainer.assess(child, architecture), child) if child else None
        # More training can harm a start that is well trained, even where validation shows a slight gain.
        if (first := untrained.get(architecture)) and not (trained and trained[0].merit > first.merit + _CLEAR_GAIN):
            trained = first, fitter.child(architecture)
        if trained is None:
            return None
        assessment, better = trained
        better.save(children.unfinished.checkpoint(f"finalist-{architecture.key}-done"))
        return list(assessment)

    assessed = children.unfinished.once(f"finalist-{architecture.key}", train)
    return Evolved(architecture, assessed[0], assessed[1]) if assessed else Evolved(architecture, None, None)


def _merit(each: Evolved) -> float:
    return float("-inf") if each.score is None or each.loss is None else Assessment(each.score, each.loss).merit


def _with_attention(architecture: Architecture) -> Architecture:
    layers = (replace(each, mixer=each.mixer and attention_like(each.mixer)) for each in architecture.layers)
    return replace(architecture, layers=tuple(layers))
