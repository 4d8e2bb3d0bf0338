"""`tinysearch finetune`: copy the chosen subnet out of the supernet and train it further."""

import math
import time
from functools import partial

from tinysearch.architectures import Architecture
from tinysearch.config.clock import Allowance
from tinysearch.config.settings import Settings
from tinysearch.model.encoder import Encoder
from tinysearch.progress import say
from tinysearch.results import FinetuneResult, first_of_several
from tinysearch.stages.text_materials import describe_checkpoint, open_materials
from tinysearch.study.winners import read_choices
from tinysearch.supernet.loaded import Materials, holding
from tinysearch.supernet.records import SubnetRecord
from tinysearch.supernet.training import supernet_or_model
from tinysearch.training.loop import usual_rate
from tinysearch.workdir import RECORD, WEIGHTS, Unfinished, Workdir, atomic, write_record

_RATE_FACTOR, _RATE_POWER, _MOST_RATE_FACTOR = 0.35, 0.7, 5.0
# A subnet with this share of the weights is large. Its pretrained slice is tried for this share of the time.
_LARGE_SHARE, _TRIAL_SHARE = 0.3, 0.2
_GAP_LEFT = 0.5
_USUAL_STEPS = 800
_SAVING_SECONDS = 3.0


def finetune(workdir: Workdir, settings: Settings, allowance: Allowance, *, reuse: bool = False) -> FinetuneResult:
    """With `reuse`, a subnet that has been trained further before is left as it is."""
    supernet = supernet_or_model(workdir, settings, allowance, may_skip=settings.arch is not None)
    choices = read_choices(supernet, settings)
    materials = open_materials(supernet, settings, choices[0].vocab_size)
    shapes, vocab_size = list(dict.fromkeys(choice.architecture for choice in choices)), materials.vocab_size
    how = settings.model_dump(include={"time", "steps", "learning_rate", "token_budget", "seed", "start"})
    unfinished = workdir.unfinished("finetune", supernet.key, shapes, vocab_size, how, settings.chunk_count)
    waiting = [shape for shape in shapes if not (reuse and _is_finished(supernet.subnet(shape, vocab_size), settings))]
    for index, architecture in enumerate(waiting):
        share = allowance.share_of_time(1 / (len(waiting) - index))
        unfinished.once(architecture.key, partial(_train_further, materials, architecture, share, unfinished))
    unfinished.end()
    records = (supernet.subnet(choice.architecture, vocab_size) for choice in choices)
    return first_of_several([record.result for record in records if record])


def _is_finished(record: SubnetRecord | None, settings: Settings) -> bool:
    return record is not None and record.result.steps > 0 and settings.start in ("best", record.result.start)


def _train_further(
    materials: Materials, architecture: Architecture, allowance: Allowance, unfinished: Unfinished
) -> None:
    say(f"Training {architecture} further, on {materials.accelerator}.")
    settings, supernet, trainer, started = materials.settings, materials.supernet, materials.trainer, time.monotonic()
    inherited = trainer.assess(materials.inherited(architecture), architecture)
    # Scoring the result takes as long again.
    allowance = allowance.reserving(time.monotonic() - started + _SAVING_SECONDS)
    allowance = allowance.or_else(
        usual_steps=min(max(trainer.steps_in(1), 100), _USUAL_STEPS), most_steps=max(trainer.steps_in(10), 300)
    )
    rate = settings.learning_rate or further_rate(materials, architecture)

    start, subnet = _choose_start(materials, architecture, allowance.share(_TRIAL_SHARE), rate, unfinished)
    checkpoint = unfinished.checkpoint(f"{architecture.key}-{start}")
    history = trainer.fit("Training the subnet", subnet, allowance, rate=rate, checkpoint=checkpoint)
    final = trainer.assess(subnet, architecture)
    if settings.start == "best" and start == "pretrained" and final.merit < inherited.merit:
        say(f"The pretrained slice ended at {final.score:.3f}, so the inherited weights stand.")
        start, subnet, final = "supernet", materials.inherited(architecture).extract(architecture), inherited
    if (earlier := supernet.subnet(architecture, materials.vocab_size)) and earlier.merit > final.merit:
        say(f"This run scored {final.score:.3f}, no better than an earlier one, whose weights are kept.")
        return

    folder = materials.supernet.subnet_folder(architecture, materials.vocab_size)
    result = FinetuneResult(
        path=folder,
        arch=architecture,
        start=start,
        metric=supernet.record.metric,
        inherited_score=inherited.score,
        score=final.score,
        teacher_score=materials.teacher_score("valid"),
        steps=history.steps,
    )
    record = SubnetRecord(result, final.merit, history)
    with atomic(folder) as staging:
        staging.mkdir()
        subnet.save(staging / WEIGHTS)
        describe_checkpoint(staging, supernet.teacher, materials.tokenizer, subnet)
        write_record(staging / RECORD, record)


def further_rate(materials: Materials, architecture: Architecture) -> float:
    record = materials.supernet.teacher
    if record.goal.is_general or record.from_random:
        return usual_rate(architecture.hidden)
    return subnet_rate(architecture, record.shape.architecture)


def subnet_rate(architecture: Architecture, largest: Architecture) -> float:
    """The less of the model is left, the more there is to relearn and the less to forget."""
    kept = _kept(architecture, largest)
    return usual_rate(largest.hidden) * min(_RATE_FACTOR / math.pow(kept, _RATE_POWER), _MOST_RATE_FACTOR)


def _choose_start(
    materials: Materials, architecture: Architecture, allowance: Allowance, rate: float, unfinished: Unfinished
) -> tuple[str, Encoder]:
    """Sharing weights with small subnets can harm a large one, so then the pretrained slice gets a trial.

    The supernet's weights have recovered from the cut and gain little more. The slice is still climbing when its
    trial ends, so it need only have closed half of the gap.
    """
    supernet, start, trainer = materials.supernet, materials.settings.start, materials.trainer
    is_evolved = supernet.evolved(architecture).exists()
    if not (supernet.record.history.steps or is_evolved):
        start = "pretrained"
    has_rival = not (supernet.teacher.goal.is_general or is_evolved)
    is_large = _kept(architecture, supernet.space.largest) >= _LARGE_SHARE
    shared = materials.inherited(architecture) if is_evolved else holding(materials.shared, architecture)
    if start == "supernet" or (start == "best" and not (is_large and has_rival)):
        return "supernet", shared.extract(architecture)
    fresh = holding(materials.pretrained, architecture).extract(architecture)
    if start == "best":
        rival, checkpoint = trainer.check(shared, [architecture]), unfinished.checkpoint(f"{architecture.key}-trial")
        trial = trainer.fit("Trying the pretrained slice", fresh, allowance, rate=rate, checkpoint=checkpoint)
        lags = rival.merit - trial.best.merit > _GAP_LEFT * max(rival.merit - trial.checks[0].merit, 0)
        if unfinished.once(f"{architecture.key}-lags", lambda: lags):
            return "supernet", shared.extract(architecture)
    return "pretrained", fresh


def _kept(architecture: Architecture, largest: Architecture) -> float:
    return architecture.matrix_weights / largest.matrix_weights
