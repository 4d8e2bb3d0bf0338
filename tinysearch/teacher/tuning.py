"""Fitting a model that came without the task's head: a probe on its frozen states, then fine-tuning from that."""

import time

from tinysearch.config.clock import Allowance
from tinysearch.progress import say
from tinysearch.teacher.probe import fit_probe, read_frozen, tune_last_layer
from tinysearch.teacher.untaught import Untaught
from tinysearch.training.history import History
from tinysearch.training.loop import usual_rate
from tinysearch.training.task_trainer import TaskTrainer
from tinysearch.workdir import Unfinished

# Reading the frozen states may take this much of the teacher's time.
_PROBE_SHARE = 0.7
# When a solved head leaves this little of the loss, fine-tuning needs the time of this many frozen passes to gain.
_LITTLE_LEFT, _FEWEST_PASSES = 0.15, 8
_TUNING_RATE_FACTOR, _GENTLEST = 0.7, 0.2


def fine_tune(model: Untaught, trainer: TaskTrainer, allowance: Allowance, unfinished: Unfinished) -> History:
    """Fine-tune the model in place, and return its history."""
    has_fixed_steps = allowance.steps is not None
    head, stated_rate = model.encoder.spec.head, model.config.learning_rate
    allowance = allowance.or_else(
        usual_steps=min(max(trainer.steps_in(4), 150), 1500), most_steps=max(trainer.steps_in(8), 300)
    )
    rate = _TUNING_RATE_FACTOR * (stated_rate or usual_rate(model.encoder.architecture.hidden))
    new_head = head.output != "embedding" and not model.from_random
    checkpoint = unfinished.checkpoint("tuning")
    # A frozen model's state says little of how two texts relate.
    probes = new_head and head.pooling != "none" and len(model.rows.train.texts[0]) == 1 and not has_fixed_steps
    if probes and not checkpoint.exists():
        started = time.monotonic()
        frozen = read_frozen(model.encoder, trainer, allowance.share(_PROBE_SHARE))
        left = fit_probe(model.encoder, frozen)
        ends_soon = allowance.reserving(_FEWEST_PASSES * (time.monotonic() - started)).expired
        if left < _LITTLE_LEFT:
            history = History((frozen.check(model.encoder, [model.encoder.architecture]),), 0)
            if head.pooling == "first" and not allowance.expired:
                history = tune_last_layer(model.encoder, frozen, allowance)
            what = "a head and the last layer" if history.steps else "a head"
            say(f"Fitted {what} to {model.name}, otherwise frozen: validation score {history.best.score:.3f}.")
            if ends_soon:
                return history
        del frozen
        # The less that the head leaves to learn, the more a fast rate can only spoil.
        rate *= 1.0 if stated_rate else min(max(2 * left, _GENTLEST), 1.0)
    history = trainer.fit(
        "Fine-tuning the model",
        model.encoder,
        allowance,
        rate=unfinished.once("tuning-rate", lambda: rate),
        new_head=new_head,
        checkpoint=checkpoint,
    )
    say(f"Fine-tuned {model.name} for {history.steps:,} steps: validation score {history.best.score:.3f}.")
    return history
