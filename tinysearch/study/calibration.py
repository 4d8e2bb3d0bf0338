"""The few numbers that are fitted on validation rows, and that go into the weights so that every loader has them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tinysearch.supernet.loaded import TaskSupernet
from tinysearch.tasks import Detector, Floats, Outputs
from tinysearch.training.objectives import LabelledRows

# A gain is taken to be about this large at most, so that rows without a mistake cannot make a model certain.
_GAIN_SPREAD = 5.0


class Blend(NamedTuple):
    """The gains on an encoder's outputs and on the n-grams', and what is added to their sum."""

    encoder: float
    ngrams: float
    shift: float

    def of(self, own: Floats, linear: Floats) -> Floats:
        return np.asarray(self.encoder * own + self.ngrams * linear + self.shift, np.float32)


def blend(rows: LabelledRows, own: Floats, linear: Floats) -> Blend:
    """Find the blend of an encoder's outputs and the n-grams' that has the least loss on these rows."""
    middles, spread = (float(np.median(own)), float(np.median(linear))), rows.task.spec.spread
    centred = torch.from_numpy(np.stack([own - middles[0], linear - middles[1]], axis=-1).astype(np.float32))
    numbers = torch.zeros(3, requires_grad=True)

    def total() -> Tensor:
        numbers.grad, gains = None, functional.softplus(numbers[:2])
        loss = rows.loss(centred @ gains + middles[1] + spread * numbers[2], np.arange(len(rows)))
        (loss := loss + (gains / _GAIN_SPREAD).square().sum() / (2 * len(rows))).backward()
        return loss.detach()

    torch.optim.LBFGS([numbers], max_iter=40, line_search_fn="strong_wolfe").step(total)
    # The encoder's gain divides its bias, so it cannot be 0.
    first, second = functional.softplus(numbers[:2]).clamp_min(1e-4).tolist()
    return Blend(first, second, middles[1] + spread * numbers[2].item() - first * middles[0] - second * middles[1])


def erring_alike(teachers: Floats, own: Floats, rows: LabelledRows) -> Floats:
    """Turn the teacher's outputs for other rows into ones that stray from them as a student's `own` do on these.

    The student has learnt from every labelled row, so this stands in for what it would give if it had not.
    """

    def centred(outputs: Floats) -> Floats:
        # A number that is added to every class changes no answer.
        return outputs - outputs.mean(1, keepdims=True) if rows.task.one_class_per_row else outputs

    own, taught, teachers = centred(own), centred(rows.taught), centred(teachers)
    varying = taught - taught.mean(0)
    slope = np.sum(own * varying) / (np.sum(varying**2) + 1e-9)
    strays = np.random.default_rng(0).choice(own - slope * taught, len(teachers))
    return np.asarray(slope * teachers + strays, np.float32)


def likeliest_temperature(loaded: TaskSupernet, outputs: Outputs) -> float:
    """Fit a classifier's temperature to the validation rows' labels or probabilities, or else to the teacher's."""
    rows, task, valid = loaded.validation, loaded.validation.task, loaded.rows.valid
    if not (isinstance(task, Detector) and task.one_class_per_row):
        return 1.0
    taught = task.stated_logits(valid.chances) if valid.chances else None if valid.labels else rows.taught
    temperature = 1 / task.calibrating_gain(outputs, rows.targets, taught)
    # Rows that the teacher has learnt by heart are no reason to be surer.
    return max(temperature, 1.0) if loaded.teacher_knows_validation else temperature
