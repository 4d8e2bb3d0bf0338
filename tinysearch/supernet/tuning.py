"""Fitting a model that came without the task's head: a probe on its frozen states, then fine-tuning from that."""

import time

from tinysearch.config.clock import Allowance
from tinysearch.problem.teacher_outputs import TeacherOutputs
from tinysearch.progress import say
from tinysearch.supernet.few_shot import teach_from_few
from tinysearch.supernet.job import TaskJob
from tinysearch.supernet.probe import fit_probe, read_frozen, tune_last_layer
from tinysearch.training.history import History
from tinysearch.training.loop import usual_rate
from tinysearch.workdir import Unfinished

# Shares of the time that is left when each step begins.
_TUNING_SHARE, _PROBE_SHARE = 0.6, 0.7
# When a solved head leaves this little of the loss, fine-tuning needs the time of this many frozen passes to gain.
_LITTLE_LEFT, _FEWEST_PASSES = 0.15, 8
_TUNING_RATE_FACTOR, _GENTLEST = 0.7, 0.2


def tune(
    job: TaskJob, outputs: TeacherOutputs, rows_taught: int, allowance: Allowance, unfinished: Unfinished
) -> History:
    """In place."""
    if job.problem.has_few_labels:
        return teach_from_few(job, outputs, allowance.share_of_time(_TUNING_SHARE), unfinished)
    trainer = job.trainer(outputs, rows_taught)
    head, stated_rate = job.encoder.spec.head, job.config.trainer.learning_rate
    allowance = allowance.share_of_time(_TUNING_SHARE).or_else(
        usual_steps=min(max(trainer.steps_in(4), 150), 1500), most_steps=max(trainer.steps_in(8), 300)
    )
    rate = _TUNING_RATE_FACTOR * (stated_rate or usual_rate(job.encoder.architecture.hidden))
    new_head = head.output != "embedding" and not job.student.from_random
    checkpoint = unfinished.checkpoint("tuning")
    # A frozen model's state says little of how two texts relate.
    probes = new_head and head.pooling != "none" and len(job.rows.train.texts[0]) == 1 and not job.config.steps
    if probes and not checkpoint.exists():
        started = time.monotonic()
        frozen = read_frozen(job.encoder, trainer, allowance.share(_PROBE_SHARE))
        left = fit_probe(job.encoder, frozen)
        ends_soon = allowance.reserving(_FEWEST_PASSES * (time.monotonic() - started)).expired
        if left < _LITTLE_LEFT:
            history = History((frozen.check(job.encoder, [job.encoder.architecture]),), 0)
            if head.pooling == "first" and not allowance.expired:
                history = tune_last_layer(job.encoder, frozen, allowance)
            what = "a head and the last layer" if history.steps else "a head"
            say(f"Fitted {what} to {job.student.model}, otherwise frozen: validation score {history.best.score:.3f}.")
            if ends_soon:
                return history
        del frozen
        # The less that the head leaves to learn, the more a fast rate can only spoil.
        rate *= 1.0 if stated_rate else min(max(2 * left, _GENTLEST), 1.0)
    history = trainer.fit(
        "Fine-tuning the model",
        job.encoder,
        allowance,
        rate=unfinished.once("tuning-rate", lambda: rate),
        new_head=new_head,
        checkpoint=checkpoint,
    )
    say(f"Fine-tuned {job.student.model} for {history.steps:,} steps: validation score {history.best.score:.3f}.")
    return history
