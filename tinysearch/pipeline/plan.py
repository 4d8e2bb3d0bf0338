"""The plan: which steps a job has, and how many seconds each gets of the time that is left."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from tinysearch.config.clock import Allowance
from tinysearch.progress import say
from tinysearch.units import format_seconds


class Step(NamedTuple):
    """A step's stage, as the terminal names it, its claim on the time that no step needs, and its own needs.

    Those are `seconds` of timings and of loading libraries, `tokens` that the whole model reads, and `copies` of its
    weights. Training on a token counts as three readings.
    """

    stage: str
    weight: float
    seconds: float = 0
    tokens: int = 0
    copies: int = 0


PROFILING, TEACHING, SEARCHING = "timing the device", "making the teacher", "searching"
TRAINING, EXPORTING = "training the winner", "exporting"
STEPS = {
    "profile": Step(PROFILING, 1, seconds=7),
    "teacher": Step(TEACHING, 32),
    "answers": Step(TEACHING, 9, copies=6),
    "states": Step(TEACHING, 3, tokens=25_000, copies=8),
    "sharing": Step(TEACHING, 40),
    "n-grams": Step(SEARCHING, 5, seconds=2),
    "study": Step(SEARCHING, 6, seconds=8, tokens=15_000, copies=4),
    "race": Step(SEARCHING, 12),
    "training": Step(TRAINING, 22, seconds=2, tokens=15_000, copies=6),
    "comparison": Step(EXPORTING, 0),
    "scoring": Step(EXPORTING, 0),
    "export": Step(EXPORTING, 0, seconds=13, copies=40),
}
TRAIN_STEPS = tuple(name for name, step in STEPS.items() if step.stage == TEACHING)
# These serve only a model that is cut.
CUTTING_STEPS = ("answers", "states", "sharing", "study", "race", "training")
# The teacher's weight when it only gets a head, and the share of the model from which that may be all it gets.
PROBE_WEIGHT, MOST_OF_IT = 8, 0.5
# A teacher that has time to read its labels this often gains little from more.
ENOUGH_EPOCHS = 3
# With little real text, the teacher's answers on altered rows are all that keeps a student from learning it by heart.
LITTLE_TEXT_FACTOR = 2.5
# The winner trains for this share of the whole time however late it starts, and the comparison needs at most as much.
LEAST_SHARE = 0.05
# Sorting the model may take this share of all the time that is left.
SORTING_SHARE = 0.03
# Where subnets can be refitted, a supernet is trained only if its time holds this many steps.
FEWEST_SHARED_STEPS = 5000
# An export reads the validation rows this often: to judge, to set thresholds, and with rounded words.
VALIDATIONS = 3
# The whole model's graph reads about this many times as fast as it does in training.
GRAPH_SPEED = 2
# Where n-grams ship alone, the teacher is only a first look, and reads this many tokens of each row.
OPENING_TOKENS = 32
# With less than this share of the time to spare, little is learnt.
FEWEST_SPARE = 0.3


@dataclass
class Plan:
    """The steps that are still to come, with the seconds that each `needs` for work that cannot be cut short.

    A step gets those, and its weight's share of the rest. That is worked out again as each begins, so time that one
    step leaves or overruns is spread over those after it. `slowness` says how much slower the machine is than when the
    needs were measured.
    """

    allowance: Allowance
    weights: dict[str, float]
    needs: dict[str, float] = field(default_factory=dict)
    slowness: Callable[[], float] = lambda: 1.0
    # How long the whole model would take to train on every labelled row.
    epoch_seconds: float = 0.0
    # The stages to announce, and the best validation score within the budget so far.
    stages: tuple[str, ...] = ()
    best_score: float | None = None
    stage: str = "reading the data and the model"
    # Whether there is time for an encoder, cut or whole. Without it, the n-grams ship alone.
    cuts: bool = True
    # Whether the teacher is fine-tuned. If not, it is a head on the frozen model, and a cut learns from the labels.
    tunes: bool = True
    # Whether time is kept to train a cut. If not, little is cut, and its refit may ship as it is.
    retrains: bool = True

    @classmethod
    def of(cls, allowance: Allowance, steps: Collection[str]) -> "Plan":
        return cls(allowance, {name: step.weight for name, step in STEPS.items() if name in steps})

    def skip(self, *steps: str) -> None:
        self.weights = {name: weight for name, weight in self.weights.items() if name not in steps}

    def scale(self, step: str, factor: float) -> None:
        if step in self.weights:
            self.weights[step] *= factor

    def follow_fit(self, kept: float, *, learns_from_answers: bool, must_cut: bool = True) -> None:
        """Share the time for a budget that holds this share of the model.

        The more of it fits, the less there is to search for and to relearn, and the more depends on the teacher. If
        all of it does, the steps that serve a cut go. If the needs of the rest cannot be met, n-grams ship alone,
        unless it `must_cut`.
        """
        steps, needs = [each for each in CUTTING_STEPS if each != "answers" or not learns_from_answers], self.needs
        for step in steps:
            self.scale(step, 1 - min(kept, 1))
        needs["scoring"] = needs.get("scoring", 0.0) * min(kept, 1)
        if kept >= 1:
            self.skip(*steps)
            self.retrains = False
            # The teacher is still sorted and validated, and its graph is timed.
            needs["export"] = sum(needs.get(each, 0.0) for each in ("export", "answers", "states"))
        needed = sum(needs.get(each, 0.0) for each in self.weights if each != "comparison")
        # An encoder is only worth making if some time is then left to train it.
        needed /= 1 - 2 * LEAST_SHARE
        self.cuts = must_cut or not self.allowance.reserving(needed).expired
        if not self.cuts:
            say("There is no time to train an encoder, so n-grams will ship alone.")
            self.skip(*steps)
            self.tunes, self.weights["n-grams"], self.weights["teacher"] = False, STEPS["teacher"].weight, PROBE_WEIGHT
            needs["export"] = needs.get("answers", 0.0) / GRAPH_SPEED + STEPS["study"].seconds

    def train_once_if_it_pays(self, kept: float) -> None:
        """Where most of the model fits, and the teacher could not read all the labels, cut first and train once."""
        if MOST_OF_IT <= kept < 1 and self.cuts and self.seconds().get("teacher", 0) < self.epoch_seconds:
            say("Most of the model fits the budget, so it is cut first and then trained on the labels.")
            self.weights["training"] += self.weights["teacher"] + self.weights["answers"] - PROBE_WEIGHT
            self.weights["teacher"] = PROBE_WEIGHT
            self.learn_from_labels()

    def cut_last_if_it_pays(self, kept: float) -> None:
        """Where most of the model fits and the teacher is short of time, give it the time of the cut's training.

        The refit of such a cut loses far less than the teacher gains.
        """
        is_short = self.seconds().get("teacher", math.inf) < ENOUGH_EPOCHS * self.epoch_seconds
        if MOST_OF_IT <= kept < 1 and self.cuts and self.tunes and is_short:
            say("Most of the model fits the budget, so it is trained whole and then cut.")
            self.cut_last()
            self.weights["study"] = 0

    def cut_last(self) -> None:
        """Keep no time to train a cut, so that its refit ships."""
        self.skip("answers", "sharing", "race", "training")
        self.retrains = False
        self.needs["states"] = self.needs.get("states", 0.0) + self.needs.get("answers", 0.0)

    def learn_from_labels(self) -> None:
        """Leave the teacher frozen under its head, and save the time of its answers."""
        self.skip("answers", "sharing")
        self.tunes = False
        self.needs["states"] = self.needs.get("states", 0.0) + self.needs.get("answers", 0.0) / GRAPH_SPEED

    def seconds(self, slowness: float = 1.0) -> dict[str, float]:
        """Share the time that is left among the steps. Where it cannot meet their needs, all fall short alike."""
        needs = {name: slowness * self.needs.get(name, 0.0) for name in self.weights}
        if (left := self.allowance.seconds_left or 0.0) < (needed := sum(needs.values())):
            return {name: need * left / needed for name, need in needs.items()}
        weights = self.weights if any(self.weights.values()) else dict.fromkeys(list(self.weights)[:1], 1.0)
        spare = (left - needed) / (sum(weights.values()) or 1)
        return {name: need + spare * weights.get(name, 0) for name, need in needs.items()}

    def begin(self, step: str) -> Allowance:
        """Start a step, and give it its allowance."""
        allowance = self.peek(step)
        self.skip(step)
        return allowance

    def peek(self, step: str) -> Allowance:
        """Give the allowance that a step would have if it began now. Whatever earlier stages left undone is dropped."""
        order = [each.stage for each in STEPS.values()]
        self.skip(*list(STEPS)[: order.index(stage := STEPS[step].stage)])
        if stage != self.stage:
            self.stage = stage
            if stage in self.stages:
                say(f"Stage {self.stages.index(stage) + 1} of {len(self.stages)}: {stage}.{self._standing}")
        self.weights.setdefault(step, STEPS[step].weight)
        seconds = None if self.allowance.deadline is None else self.seconds(self.slowness())[step]
        if seconds is not None and step == "n-grams":
            # They are the floor under the score, so they have what they need however late it is.
            seconds = max(seconds, self.needs.get(step, 0.0))
        return Allowance.starting_now(seconds, self.allowance.steps)

    def announce(self) -> None:
        """Print each stage's seconds, and from now on each stage as it begins."""
        self.stages = tuple(dict.fromkeys(STEPS[name].stage for name in self.weights))
        if self.allowance.deadline is not None:
            seconds = self.seconds()
            each = {stage: sum(seconds[n] for n in seconds if STEPS[n].stage == stage) for stage in self.stages}
            say(f"Plan: {', '.join(f'{format_seconds(spent)} for {stage}' for stage, spent in each.items())}.")

    def note_score(self, score: float | None) -> None:
        self.best_score = max((each for each in (self.best_score, score) if each is not None), default=None)

    def report_progress(self) -> str:
        return f"Still {self.stage}.{self._standing}"

    @property
    def _standing(self) -> str:
        left = "" if (seconds := self.allowance.seconds_left) is None else f" {format_seconds(seconds)} left in all."
        return left + ("" if self.best_score is None else f" Best validation score so far: {self.best_score:.3f}.")
