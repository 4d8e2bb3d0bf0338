"""The final of an evolution: its best candidates and its start train again for longer, and the judge chooses."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from tinysearch.architectures import Architecture
from tinysearch.errors import BudgetError, TinysearchError
from tinysearch.model.encoder import Encoder
from tinysearch.papers.evolution.breeding import Losses, attention_like
from tinysearch.papers.evolution.candidates import RESTART_CURE, CandidateTrainer
from tinysearch.papers.evolution.resizing import Resizer
from tinysearch.progress import say, warn
from tinysearch.results import Candidate, Evolved, EvolveResult
from tinysearch.study.budget import TIMING_SECONDS
from tinysearch.study.judge import Marks, first_unbeaten
from tinysearch.supernet.loaded import LoadedSupernet
from tinysearch.training.history import WORST_LOSS
from tinysearch.training.loop import Trainer
from tinysearch.workdir import discard

_FINALISTS = 3
# With no limit on the time, a finalist has this many times a candidate's steps.
FINAL_FACTOR = 3


@dataclass(frozen=True)
class Finalist:
    encoder: Encoder
    marks: Marks

    @property
    def architecture(self) -> Architecture:
        return self.encoder.architecture


@dataclass(frozen=True)
class Final:
    """An architecture whose loss was not finite has None among the `finalists`. With a budget, all are `timed`."""

    winner: Finalist
    baseline: Finalist
    finalists: dict[Architecture, Finalist | None]
    timed: dict[Architecture, Candidate]

    def result(self, metric: str, candidates: int, steps: int, resizer: Resizer | None) -> EvolveResult:
        ms = {architecture: candidate.measured_ms for architecture, candidate in self.timed.items()}
        finalists = [
            Evolved(shape, *each.marks.whole, ms.get(shape)) if each else Evolved(shape, None, None, ms.get(shape))
            for shape, each in self.finalists.items()
        ]
        return EvolveResult(
            arch=self.winner.architecture,
            metric=metric,
            score=self.winner.marks.whole.score,
            baseline_arch=self.baseline.architecture,
            baseline_score=self.baseline.marks.whole.score,
            candidates=candidates,
            steps=steps,
            precision=resizer.precision if resizer else None,
            budget_ms=resizer.budget.ms if resizer else None,
            measured_ms=ms.get(self.winner.architecture),
            baseline_ms=ms.get(self.baseline.architecture),
            finalists=tuple(sorted(finalists, key=lambda each: (each.score is None, -(each.score or 0)))),
        )


def choose_finalists(losses: Losses, start: Architecture, resizer: Resizer | None) -> list[Architecture]:
    """Give the start, standard attention and the best evolved candidates, each at a size that measures in budget."""

    def fitted(architecture: Architecture) -> Architecture | None:
        return resizer.measured_to_fit(architecture) if resizer else architecture

    finite = [each for each, loss in losses.items() if loss < WORST_LOSS]
    if losses and not finite:
        warn("No candidate's loss stayed finite. Lower --learning-rate.")
    leaders = sorted(finite, key=losses.__getitem__)[: 3 * _FINALISTS]
    best = islice(filter(None, (fitted(each) for each in leaders if each.is_evolved)), _FINALISTS)
    known = map(fitted, dict.fromkeys((start, _with_attention(start))))
    if not (shapes := list(dict.fromkeys(filter(None, (*known, *best))))):
        raise BudgetError("No candidate measured within the budget. Raise it, or start from a smaller --arch.")
    return shapes


def concluding_seconds(candidates: CandidateTrainer, finalists: int, resizer: Resizer | None) -> float:
    """Measure what the final needs beside its trainings, which is to validate and to time each model."""
    started = time.monotonic()
    Marks.of_encoder(candidates.trainer, candidates.start)
    timing = TIMING_SECONDS * len(resizer.timer.priced.fleet) if resizer else 0
    # The start is validated untrained too, and so are any earlier weights of the winner.
    return (finalists + 2) * (time.monotonic() - started) + finalists * timing


def hold_final(
    candidates: CandidateTrainer, shapes: Sequence[Architecture], resizer: Resizer | None, steps: int
) -> Final:
    """Train the finalists, of which new mixers win only if the judge finds them better than the start."""
    start = candidates.start.architecture
    finalists = {shape: _train(candidates, shape, steps) for shape in shapes}
    standard = next((each for each in shapes if not each.is_evolved), _with_attention(start))
    baseline = finalists[standard] if standard in finalists else _train(candidates, standard, steps)
    finite = [each for each in finalists.values() if each]
    if not (baseline and finite):
        raise TinysearchError("The finalists' loss did not stay finite. Lower --learning-rate.")
    finite.sort(key=lambda each: (each.architecture != start, each.architecture.is_evolved, each.marks.whole.loss))
    winner = finite[first_unbeaten([each.marks for each in finite])]
    if not winner.architecture.is_evolved:
        say("No candidate did better than standard attention, so that stands.")
    timed = {each: resizer.timer.measure(each, resizer.precision)[0] for each in {*shapes, standard}} if resizer else {}
    return Final(winner, baseline, finalists, timed)


def keep_weights(loaded: LoadedSupernet, winner: Finalist, judge: Trainer) -> None:
    """Store the winner's weights for `finetune`, unless the architecture has earlier ones that they do not beat."""
    supernet, shape, was_trained = loaded.supernet, winner.architecture, False
    if supernet.subnet(shape, None) or supernet.own_weights(shape).exists():
        earlier, was_trained = loaded.best_weights(shape)
        if not winner.marks.beats(Marks.of_encoder(judge, earlier)):
            say("Earlier weights of this architecture validate no worse, so they are kept.")
            return
    winner.encoder.save(supernet.own_weights(shape))
    if was_trained:
        say("These weights validate better than those from `finetune`, and replace them.")
        discard(supernet.subnet_folder(shape, None))


def _train(candidates: CandidateTrainer, architecture: Architecture, steps: int) -> Finalist | None:
    path = candidates.unfinished.checkpoint(f"finalist-{architecture.key}-done")

    def train() -> bool:
        if encoder := candidates.trained(architecture, steps, "a finalist"):
            encoder.save(path)
        return encoder is not None

    # The start may be well trained already, and then more training can only harm it.
    encoders = [candidates.start] if architecture == candidates.start.architecture else []
    if candidates.unfinished.once(f"finalist-{architecture.key}", train):
        encoders.append(Encoder.load(path, candidates.start.spec, architecture, RESTART_CURE))
    encoders = [each.to(candidates.start.device) for each in encoders]
    marks = [Marks.of_encoder(candidates.trainer, each) for each in encoders]
    return Finalist(encoders[best := first_unbeaten(marks)], marks[best]) if marks else None


def _with_attention(architecture: Architecture) -> Architecture:
    layers = (replace(each, mixer=each.mixer and attention_like(each.mixer)) for each in architecture.layers)
    return replace(architecture, layers=tuple(layers))
