"""The candidates of an evolution: each trains alike from the start's weights, and is recorded in an Optuna study."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import optuna

from tinysearch.architectures import Architecture
from tinysearch.config.clock import MAIN_SHARE, Allowance
from tinysearch.config.sizes import TRIAL_ROWS, TRIAL_TOKENS
from tinysearch.model.encoder import Encoder
from tinysearch.papers.evolution.breeding import Evolution, Losses
from tinysearch.progress import Progress, say
from tinysearch.training.history import WORST_LOSS, Assessment
from tinysearch.training.loop import Trainer
from tinysearch.workdir import Unfinished

RESTART_CURE = "Delete its folder and repeat the command, which starts the evolution again."
# From random weights, mixers take about this many steps to draw apart.
USUAL_STEPS = 150

_TIMED_STEPS = 4


@dataclass(frozen=True)
class CandidateTrainer:
    """Trains any architecture from the `start`, on the same batches, so that their losses can be compared."""

    trainer: Trainer
    start: Encoder
    rate: Callable[[Architecture], float]
    unfinished: Unfinished

    def untrained(self, architecture: Architecture) -> Encoder:
        """Give the start's weights in this architecture, with random ones for what its new mixers add."""
        return self.start.holding(architecture, self.trainer.config.seed).extract(architecture)

    def trained(self, architecture: Architecture, steps: int, name: str) -> Encoder | None:
        """Train the architecture, and return None if its loss does not stay finite."""
        encoder, checkpoint = self.untrained(architecture), self.unfinished.checkpoint(f"{name}-{architecture.key}")
        allowance, rate = Allowance(steps=steps), self.rate(architecture)
        history = self.trainer.fit(
            f"Training {name}", encoder, allowance, rate=rate, watched=None, checkpoint=checkpoint
        )
        checkpoint.unlink(missing_ok=True)
        return encoder if history.stayed_finite else None

    def tried(self, architecture: Architecture, steps: int, name: str) -> Assessment | None:
        """Train the architecture and validate it on the leading rows, unless its loss is not finite."""
        encoder = self.trained(architecture, steps, name)
        return self.trainer.assess(encoder, architecture, TRIAL_TOKENS, TRIAL_ROWS) if encoder else None

    def affordable_steps(self, count: int, allowance: Allowance, most: int) -> int:
        """Time the start, and give the steps with which this many trainings fit the time."""
        seconds = []
        for steps in (1, 1, 1 + _TIMED_STEPS):
            started = time.monotonic()
            self.tried(self.start.architecture, steps, "the start")
            seconds.append(time.monotonic() - started)
        each_step = max(seconds[2] - seconds[1], 1e-3) / _TIMED_STEPS
        # New mixers have no fused kernels, and train more slowly than the start.
        each_training = MAIN_SHARE * (allowance.seconds_left or 0) / count
        return max(1, min(1 + int((each_training - seconds[1]) / each_step), most))

    def evolve(self, study: optuna.Study, evolution: Evolution, count: int, steps: int, allowance: Allowance) -> None:
        """Breed and try candidates until the study holds `count`, or the time is over."""
        if losses := read_losses(study):
            say(f"Evolving: carrying on from candidate {len(losses)}.")
        with Progress("Evolving") as progress:
            while len(losses) < count and not (losses and allowance.expired) and (child := evolution.child(losses)):
                study.add_trial(_trial(child, self.tried(child, steps, f"candidate {len(losses)}")))
                losses = read_losses(study)
                progress.update(len(losses) / count, f"{len(losses)} candidates")


def read_losses(study: optuna.Study) -> Losses:
    trials = study.get_trials(deepcopy=False)
    return {Architecture.from_written(each.user_attrs["arch"]): each.values[0] for each in trials}


def _trial(architecture: Architecture, assessed: Assessment | None) -> optuna.trial.FrozenTrial:
    mixers = {
        f"layer {layer.source}": str(mixer.as_formula or f"{mixer.name} {getattr(mixer, mixer.key)}")
        for layer in architecture.layers
        if (mixer := layer.mixer)
    }
    shown = {"arch": architecture.written, **mixers, **(assessed._asdict() if assessed else {})}
    # On so few rows, the loss is far less noisy than the score.
    return optuna.trial.create_trial(value=assessed.loss if assessed else WORST_LOSS, user_attrs=shown)
