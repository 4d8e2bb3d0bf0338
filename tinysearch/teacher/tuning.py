"""Fitting a model that came without the task's head: a probe on its frozen states, then fine-tuning from that."""

import time
from dataclasses import replace

from tinysearch.config.clock import MAIN_SHARE, Allowance
from tinysearch.progress import say
from tinysearch.tasks.tagging import Tagging
from tinysearch.teacher.probe import fit_probe
from tinysearch.teacher.untaught import Untaught
from tinysearch.training.history import Check, History
from tinysearch.training.loop import usual_rate
from tinysearch.training.task_trainer import TaskTrainer
from tinysearch.workdir import Unfinished

# Under a solved head there is less to learn, and a fast rate would spoil it.
_RATE_FACTOR, _PROBED_RATE_FACTOR = 0.7, 0.5
# Where every token has a label, a few rows give a sure gradient, so many small, bold steps learn most in the time.
_TAGGING_RATE_FACTOR, _TAGGING_BATCH_SHARE = 1.3, 0.4


def probe_only(model: Untaught, trainer: TaskTrainer, allowance: Allowance) -> History:
    """Solve the model's head in place, and leave the rest of it frozen."""
    probed = fit_probe(model.encoder, trainer, allowance)
    say(f"Fitted a head to {model.name}, frozen: validation score {probed.score:.3f}.")
    return History((Check(0, *probed),), 0)


def fine_tune(
    model: Untaught, trainer: TaskTrainer, allowance: Allowance, unfinished: Unfinished, *, probes: bool
) -> History:
    """Fine-tune the model in place, from a solved head if it `probes`, and return its history."""
    head, stated_rate = model.encoder.spec.head, model.config.learning_rate
    is_tagging = isinstance(trainer.training.task, Tagging) and allowance.deadline is not None
    if is_tagging and not model.config.token_budget:
        tokens = round(_TAGGING_BATCH_SHARE * trainer.token_budget)
        trainer = replace(trainer, config=replace(trainer.config, token_budget=tokens))
    allowance = allowance.or_else(
        usual_steps=min(max(trainer.steps_in(4), 150), 1500), most_steps=max(trainer.steps_in(8), 300)
    )
    new_head = head.output != "embedding" and not model.from_random
    checkpoint = unfinished.checkpoint("tuning")
    rate = stated_rate or usual_rate(model.encoder.architecture.hidden)
    rate *= _PROBED_RATE_FACTOR if probes else _TAGGING_RATE_FACTOR if is_tagging else _RATE_FACTOR
    if probes and not checkpoint.exists():
        # A row costs the probe a third of what it costs to train on, so the probe has the first claim on the time.
        started, probed = time.monotonic(), fit_probe(model.encoder, trainer, allowance.share(MAIN_SHARE))
        if allowance.reserving(time.monotonic() - started).expired:
            say(f"Fitted a head to {model.name}, frozen. There was no time to fine-tune it as well.")
            return History((Check(0, *probed),), 0)
    history = trainer.fit(
        "Fine-tuning the model", model.encoder, allowance, rate=rate, new_head=new_head, checkpoint=checkpoint
    )
    say(f"Fine-tuned {model.name} for {history.steps:,} steps: validation score {history.best.score:.3f}.")
    return history
