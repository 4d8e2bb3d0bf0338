"""The judge: which of several models is better on the validation rows, as far as those rows can tell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tinysearch.model.encoder import Encoder
from tinysearch.supernet.loaded import LoadedSupernet, TaskSupernet
from tinysearch.tasks import Detector, Outputs
from tinysearch.training.history import Assessment
from tinysearch.training.loop import Trainer
from tinysearch.training.objectives import LabelledRows
from tinysearch.training.task_trainer import TaskTrainer
from tinysearch.training.text_trainers import TextTrainer

_FOLDS = 10
# However alike two models answer, a smaller change than this in the score, or in a share of the loss, is none.
LEAST_SCORE, LEAST_LOSS = 0.005, 0.02


@dataclass(frozen=True)
class Marks:
    """How a model fares on all the rows, and on each of a few parts of them, whose spread shows the noise."""

    whole: Assessment
    folds: tuple[Assessment, ...] = ()

    @classmethod
    def of(cls, rows: LabelledRows, outputs: Outputs) -> "Marks":
        if isinstance(rows.task, Detector):
            rows = replace(rows, encoded=replace(rows.encoded, task=rows.task.tuned(outputs, rows.targets)))
        # The last column numbers the groups, and each is scored whole.
        numbers = rows.targets[:, -1].astype(np.int64) if rows.task.scored_by_group else np.arange(len(rows))
        folds = (np.flatnonzero(numbers % _FOLDS == each) for each in np.unique(numbers % _FOLDS))
        return cls(rows.assess_rows(outputs), tuple(rows.take(each).assess_rows(outputs[each]) for each in folds))

    @classmethod
    def of_encoder(cls, trainer: Trainer, encoder: Encoder) -> "Marks":
        """Mark a model in torch, on the validation rows of a task or of plain text."""
        if isinstance(trainer, TaskTrainer):
            rows = trainer.validation
            outputs = trainer.accelerator.outputs(encoder, encoder.architecture, rows.tokens)
            return cls.of(rows, rows.encoded.gather(outputs))
        assert isinstance(trainer, TextTrainer)
        numbers = np.arange(len(trainer.held_out))
        folds = (replace(trainer, held_out=trainer.held_out.take(numbers[at::_FOLDS])) for at in numbers[:_FOLDS])
        whole, *parts = (each.assess(encoder, encoder.architecture) for each in (trainer, *folds))
        return cls(whole, tuple(parts))

    def beats(self, other: "Marks") -> bool:
        """Say whether its leads in score and in loss, each in standard errors, add up to more than one.

        The score is what the user asked for, but on a few hundred rows the loss shows a gain much more surely.
        """
        errors = np.array([LEAST_SCORE, LEAST_LOSS * abs(other.whole.loss) + 1e-4])
        if self.folds[1:]:
            spread = np.std(np.subtract(self.folds, other.folds), axis=0, ddof=1)
            errors = np.maximum(errors, spread / len(self.folds) ** 0.5)
        score_lead, more_loss = np.subtract(self.whole, other.whole) / errors
        # A model that is clearly less often right does not win by its probabilities alone.
        return bool(score_lead > -1 and score_lead - more_loss > 1) or bool(score_lead > 1)


def first_unbeaten(marks: Sequence[Marks]) -> int:
    """Of models that are listed in order of preference, give the place of the first that the fewest others beat."""
    return min(range(len(marks)), key=lambda at: sum(each.beats(marks[at]) for each in marks))


def judging_rows(loaded: TaskSupernet) -> LabelledRows:
    """Give the validation rows without the teacher's answers if they have labels, since a model may beat those."""
    if not loaded.rows.valid.labels:
        return loaded.validation
    taught = loaded.validation.taught
    return replace(loaded.validation, taught=np.full_like(taught, np.nan if taught.ndim == 2 else None))


def judging_trainer(loaded: LoadedSupernet) -> Trainer:
    """Give the supernet's trainer, which for a task validates on the rows that the judge reads."""
    if isinstance(loaded, TaskSupernet):
        return replace(loaded.trainer, validation=judging_rows(loaded))
    return loaded.trainer
