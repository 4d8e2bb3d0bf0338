"""Copying a subnet out of the supernet and training it further."""

import math
import time

from tinysearch.architectures import Architecture
from tinysearch.config.clock import Allowance
from tinysearch.model.encoder import Encoder
from tinysearch.progress import say
from tinysearch.results import FinetuneResult
from tinysearch.supernet.checkpoints import save_checkpoint
from tinysearch.supernet.loaded import LoadedSupernet, holding
from tinysearch.supernet.records import SubnetRecord
from tinysearch.training.loop import usual_rate
from tinysearch.workdir import RECORD, Unfinished, atomic, write_record

_RATE_FACTOR, _RATE_POWER, _MOST_RATE_FACTOR = 0.35, 0.7, 5.0
# A subnet with this share of the weights is large. Its pretrained slice is tried for this share of the time.
_LARGE_SHARE, _TRIAL_SHARE = 0.3, 0.2
_GAP_LEFT = 0.5
_USUAL_STEPS = 800
_SAVING_SECONDS = 3.0


def is_finetuned(record: SubnetRecord | None, start: str) -> bool:
    return record is not None and record.result.steps > 0 and start in ("best", record.result.start)


def train_further(
    loaded: LoadedSupernet, architecture: Architecture, wanted_start: str, allowance: Allowance, unfinished: Unfinished
) -> None:
    say(f"Training {architecture} further, on {loaded.accelerator}.")
    supernet, trainer, started = loaded.supernet, loaded.trainer, time.monotonic()
    inherited = trainer.assess(loaded.inherited(architecture), architecture)
    # Scoring the result takes as long again.
    allowance = allowance.reserving(time.monotonic() - started + _SAVING_SECONDS)
    allowance = allowance.or_else(
        usual_steps=min(max(trainer.steps_in(1), 100), _USUAL_STEPS), most_steps=max(trainer.steps_in(10), 300)
    )
    rate = further_rate(loaded, architecture)

    start, subnet = _choose_start(loaded, architecture, wanted_start, allowance.share(_TRIAL_SHARE), rate, unfinished)
    checkpoint = unfinished.checkpoint(f"{architecture.key}-{start}")
    history = trainer.fit("Training the subnet", subnet, allowance, rate=rate, checkpoint=checkpoint)
    final = trainer.assess(subnet, architecture)
    if wanted_start == "best" and start == "pretrained" and final.merit < inherited.merit:
        say(f"The pretrained slice ended at {final.score:.3f}, so the inherited weights stand.")
        start, subnet, final = "supernet", loaded.inherited(architecture).extract(architecture), inherited
    if (earlier := supernet.subnet(architecture, loaded.vocab_size)) and earlier.merit > final.merit:
        say(f"This run scored {final.score:.3f}, no better than an earlier one, whose weights are kept.")
        return

    folder = loaded.supernet.subnet_folder(architecture, loaded.vocab_size)
    result = FinetuneResult(
        path=folder,
        arch=architecture,
        start=start,
        metric=supernet.record.metric,
        inherited_score=inherited.score,
        score=final.score,
        teacher_score=loaded.teacher_score("valid"),
        steps=history.steps,
    )
    with atomic(folder) as staging:
        write_record(staging / RECORD, SubnetRecord(result, final.merit, history))
        save_checkpoint(staging, supernet.student, loaded.tokenizer, subnet)


def further_rate(loaded: LoadedSupernet, architecture: Architecture) -> float:
    student, stated = loaded.supernet.student, loaded.config.learning_rate
    if student.is_general or student.from_random:
        return stated or usual_rate(architecture.hidden)
    return stated or subnet_rate(architecture, student.shape.architecture)


def subnet_rate(architecture: Architecture, largest: Architecture) -> float:
    """The less of the model is left, the more there is to relearn and the less to forget."""
    kept = _kept(architecture, largest)
    return usual_rate(largest.hidden) * min(_RATE_FACTOR / math.pow(kept, _RATE_POWER), _MOST_RATE_FACTOR)


def _choose_start(
    loaded: LoadedSupernet,
    architecture: Architecture,
    start: str,
    allowance: Allowance,
    rate: float,
    unfinished: Unfinished,
) -> tuple[str, Encoder]:
    """Sharing weights with small subnets can harm a large one, so then the pretrained slice gets a trial.

    The supernet's weights have recovered from the cut and gain little more. The slice is still climbing when its
    trial ends, so it need only have closed half of the gap.
    """
    supernet, trainer = loaded.supernet, loaded.trainer
    is_evolved = supernet.evolved(architecture).exists()
    if not (supernet.record.history.steps or is_evolved):
        start = "pretrained"
    has_rival = not (supernet.student.is_general or is_evolved)
    is_large = _kept(architecture, supernet.space.largest) >= _LARGE_SHARE
    shared = loaded.inherited(architecture) if is_evolved else holding(loaded.shared, architecture)
    if start == "supernet" or (start == "best" and not (is_large and has_rival)):
        return "supernet", shared.extract(architecture)
    fresh = holding(loaded.pretrained, architecture).extract(architecture)
    if start == "best":
        rival, checkpoint = trainer.check(shared, [architecture]), unfinished.checkpoint(f"{architecture.key}-trial")
        trial = trainer.fit("Trying the pretrained slice", fresh, allowance, rate=rate, checkpoint=checkpoint)
        lags = rival.merit - trial.best.merit > _GAP_LEFT * max(rival.merit - trial.checks[0].merit, 0)
        if unfinished.once(f"{architecture.key}-lags", lambda: lags):
            return "supernet", shared.extract(architecture)
    return "pretrained", fresh


def _kept(architecture: Architecture, largest: Architecture) -> float:
    return architecture.matrix_weights / largest.matrix_weights
