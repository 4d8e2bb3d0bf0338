"""Rounds of children that start from a shared store of weights, recorded in an Optuna study."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import optuna
import torch
from pydantic import TypeAdapter

from tinysearch.architectures import Architecture
from tinysearch.config.clock import Allowance
from tinysearch.config.sizes import TRIAL_ROWS, TRIAL_TOKENS
from tinysearch.model.branches import Branches
from tinysearch.model.encoder import Encoder
from tinysearch.papers.evolution.fitting import MixerFitter
from tinysearch.papers.evolution.op_nas import Child, Draw, Scored
from tinysearch.papers.evolution.pacing import Pacer
from tinysearch.papers.evolution.screening import Screen
from tinysearch.progress import Progress, say
from tinysearch.results import Arch
from tinysearch.training.history import Assessment
from tinysearch.training.loop import Trainer
from tinysearch.workdir import Unfinished
from tinysearch.workdir.tensor_files import load_arrays, save_arrays

ROUND = 8
RESTART_CURE = "Delete its folder and repeat the command, which starts the evolution again."

_WORST_MERIT = -1e6
# Of a round's time.
_SCREENING_SHARE = 0.2
_CHILDREN = TypeAdapter(list[tuple[Arch, tuple[Draw, ...], float | None]])


@dataclass(frozen=True)
class ChildTrainer:
    """Trains children from a store, all on the same batches."""

    trainer: Trainer
    rate: Callable[[Architecture, int], float]
    unfinished: Unfinished

    def train_child(self, fitter: MixerFitter, architecture: Architecture, steps: int, name: str) -> Encoder | None:
        """None if its loss does not stay finite."""
        child, checkpoint = fitter.child(architecture), self.unfinished.checkpoint(f"{name}-{architecture.key}")
        allowance, rate = Allowance(steps=steps), self.rate(architecture, steps)
        history = self.trainer.fit(f"Training {name}", child, allowance, rate=rate, watched=None, checkpoint=checkpoint)
        checkpoint.unlink(missing_ok=True)
        return child if history.stayed_finite else None

    def assess(self, child: Encoder) -> Assessment:
        return self.trainer.assess(child, child.architecture, TRIAL_TOKENS, TRIAL_ROWS)

    def evolve(
        self, study: optuna.Study, screen: Screen, store: Branches, pacer: Pacer, count: int, allowance: Allowance
    ) -> None:
        """Until there are `count`. A round's children share a snapshot and a length, and its best is written back."""
        history = read_history(study)
        store, stored_rounds = self._stored(store)
        if history:
            say(f"Evolving: carrying on from candidate {len(history)}.")
        with Progress("Evolving") as progress:
            for rounds in range(len(history) // ROUND, -(-count // ROUND)):
                if len(history) < rounds * ROUND or (history and allowance.expired):
                    break
                if rounds > stored_rounds:
                    store, stored_rounds = self._written_back(store, history, rounds), rounds
                # Each round has new batches.
                children = replace(self, trainer=self.trainer.with_seed(self.trainer.config.seed + 1 + rounds))
                earlier, left = history[: rounds * ROUND], count - rounds * ROUND
                fitter = MixerFitter(store, _last_written(earlier) or screen.evolution.start, children.trainer)
                screening = allowance.share(_SCREENING_SHARE * min(ROUND / left, 1))
                choose = partial(_screened, screen, min(ROUND, left), earlier, fitter, screening)
                chosen = _CHILDREN.validate_python(self.unfinished.once(f"children-{rounds}", choose))
                steps = self.unfinished.once(f"steps-{rounds}", partial(pacer.steps_each, left, allowance))
                for born in map(Child._make, chosen[len(history) - len(earlier) :]):
                    if history and allowance.expired:
                        break
                    history.append(children._tried(study, born, fitter, steps, pacer, history))
                    progress.update(len(history) / count, f"{len(history)} candidates")

    def _tried(
        self, study: optuna.Study, born: Child, fitter: MixerFitter, steps: int, pacer: Pacer, history: list[Scored]
    ) -> Scored:
        number, started = len(history), time.monotonic()
        fitter.fit(born.architecture)
        fitted = time.monotonic()
        child = self.train_child(fitter, born.architecture, steps, f"candidate {number}")
        training = time.monotonic() - fitted
        assessed = self.assess(child) if child else None
        if child:
            pacer.record(steps, training, time.monotonic() - started - training)
        # On so few rows, the loss is far less noisy than the score.
        merit = -assessed.loss if assessed and -assessed.loss > _WORST_MERIT else None
        others = [each.score for each in history[number // ROUND * ROUND :] if each.score is not None]
        if child and merit is not None and all(merit > other for other in others):
            child.save(self._child_path(number))
        study.add_trial(_trial(born, assessed, merit))
        return Scored(*born, merit)

    def _stored(self, first: Branches) -> tuple[Branches, int]:
        if not (path := self.unfinished.checkpoint("store")).exists():
            return first, 0
        arrays, notes = load_arrays(path, RESTART_CURE)
        weights = {name: torch.from_numpy(array).to(self.trainer.accelerator.device) for name, array in arrays.items()}
        return Branches(first.spec, weights), notes["rounds"]

    def _written_back(self, store: Branches, history: list[Scored], rounds: int) -> Branches:
        if (best := _best_of_round(history, rounds - 1)) is not None:
            child = Encoder.load(self._child_path(best), store.spec, history[best].architecture, RESTART_CURE)
            store = store.with_child(child.to(self.trainer.accelerator.device))
        arrays = {name: weight.cpu().numpy() for name, weight in store.weights.items()}
        save_arrays(self.unfinished.checkpoint("store"), arrays, {"rounds": rounds})
        for number in range((rounds - 1) * ROUND, rounds * ROUND):
            self._child_path(number).unlink(missing_ok=True)
        return store

    def _child_path(self, number: int) -> Path:
        return self.unfinished.checkpoint(f"child-{number}")


def read_history(study: optuna.Study) -> list[Scored]:
    return [_scored(trial) for trial in study.trials]


def _best_of_round(history: Sequence[Scored], number: int) -> int | None:
    places = range(number * ROUND, (number + 1) * ROUND)
    finite = [(merit, -place) for place in places if (merit := history[place].score) is not None]
    return -max(finite)[1] if finite else None


def _last_written(history: Sequence[Scored]) -> Architecture | None:
    """The one whose weights the store holds after these rounds."""
    winners = (_best_of_round(history, number) for number in reversed(range(len(history) // ROUND)))
    return next((history[place].architecture for place in winners if place is not None), None)


def _screened(screen: Screen, count: int, history: list[Scored], fitter: MixerFitter, allowance: Allowance) -> object:
    return _CHILDREN.dump_python([(*each,) for each in screen.best(count, history, fitter, allowance)], mode="json")


def _trial(child: Child, assessed: Assessment | None, merit: float | None) -> optuna.trial.FrozenTrial:
    mixers = {
        f"layer {layer.source}": str(mixer.as_formula or f"{mixer.name} {getattr(mixer, mixer.key)}")
        for layer in child.architecture.layers
        if (mixer := layer.mixer)
    }
    shown = {
        "arch": child.architecture.written,
        "draws": child.draws,
        "parent_score": child.parent_score,
        "finite": merit is not None,
        **mixers,
        **(assessed._asdict() if assessed else {}),
    }
    return optuna.trial.create_trial(value=_WORST_MERIT if merit is None else merit, user_attrs=shown)


def _scored(trial: optuna.trial.FrozenTrial) -> Scored:
    shown = trial.user_attrs
    draws = tuple(Draw(source, tuple(place), op) for source, place, op in shown["draws"])
    score = trial.value if shown["finite"] else None
    return Scored(Architecture.from_written(shown["arch"]), draws, shown["parent_score"], score)
