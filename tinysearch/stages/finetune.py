"""`tinysearch finetune`: copy the chosen subnet out of the supernet and train it further."""

import math
import time

from tinysearch.architecture import Architecture
from tinysearch.clock import Allowance
from tinysearch.model.encoder import Encoder
from tinysearch.progress import say
from tinysearch.results import FinetuneResult, first_of_several
from tinysearch.settings import Settings
from tinysearch.stages.choices import read_choices
from tinysearch.stages.materials import Materials
from tinysearch.stages.records import SubnetRecord, Supernet
from tinysearch.training.loop import usual_rate
from tinysearch.workdir import RECORD, WEIGHTS, Workdir, atomic, write_record

_RATE_FACTOR, _RATE_POWER, _MOST_RATE_FACTOR = 0.35, 0.7, 5.0
# A subnet with this share of the weights is large. Its pretrained slice is tried for this share of the time.
_LARGE_SHARE, _TRIAL_SHARE = 0.3, 0.2
_GAP_LEFT = 0.5
_USUAL_STEPS = 800
_SAVING_SECONDS = 3.0


def finetune(workdir: Workdir, settings: Settings, allowance: Allowance, *, reuse: bool = False) -> FinetuneResult:
    """With `reuse`, a subnet that has been trained further before is left as it is."""
    supernet = Supernet.required(workdir)
    choices = read_choices(supernet, settings)
    materials = Materials(supernet, settings, choices[0].vocab_size)
    shapes = dict.fromkeys(choice.architecture for choice in choices)
    records = {shape: supernet.subnet(shape, materials.vocab_size) for shape in shapes}
    waiting = [shape for shape, record in records.items() if not (reuse and _is_finished(record, settings))]
    for index, architecture in enumerate(waiting):
        share = allowance.share_of_time(1 / (len(waiting) - index))
        records[architecture] = _train_further(materials, architecture, settings, share, records[architecture])
    results = [record.result for choice in choices if (record := records[choice.architecture])]
    return first_of_several(results)


def _is_finished(record: SubnetRecord | None, settings: Settings) -> bool:
    return record is not None and record.result.steps > 0 and settings.start in ("best", record.result.start)


def _train_further(
    materials: Materials,
    architecture: Architecture,
    settings: Settings,
    allowance: Allowance,
    earlier: SubnetRecord | None,
) -> SubnetRecord:
    say(f"Training {architecture} further, on {materials.accelerator}.")
    trainer, started = materials.trainer, time.monotonic()
    inherited = trainer.assess(materials.inherited(architecture), architecture, materials.validation)
    # Scoring the result takes as long again.
    allowance = allowance.reserving(time.monotonic() - started + _SAVING_SECONDS)
    allowance = allowance.or_else(
        usual_steps=min(max(trainer.steps_in(1), 100), _USUAL_STEPS), most_steps=max(trainer.steps_in(10), 300)
    )
    rate = settings.learning_rate or subnet_rate(architecture, materials.supernet.space.largest)

    start, subnet = _choose_start(materials, architecture, settings.start, allowance.share(_TRIAL_SHARE), rate)
    history = trainer.fit("Training the subnet", subnet, allowance, rate=rate)
    final = trainer.assess(subnet, architecture, materials.validation)
    if settings.start == "best" and start == "pretrained" and final.merit < inherited.merit:
        say(f"The pretrained slice ended at {final.score:.3f}, so the inherited weights stand.")
        start, subnet, final = "supernet", materials.inherited(architecture).extract(architecture), inherited
    if earlier and earlier.merit > final.merit:
        say(f"This run scored {final.score:.3f}, no better than an earlier one, whose weights are kept.")
        return earlier

    folder = materials.supernet.subnet_folder(architecture, materials.vocab_size)
    result = FinetuneResult(
        path=folder,
        arch=architecture,
        start=start,
        metric=materials.validation.task.metric,
        inherited_score=inherited.score,
        score=final.score,
        teacher_score=materials.teacher_score("valid"),
        steps=history.steps,
    )
    record = SubnetRecord(result, final.merit, history)
    with atomic(folder) as staging:
        staging.mkdir()
        subnet.save(staging / WEIGHTS)
        write_record(staging / RECORD, record)
    return record


def subnet_rate(architecture: Architecture, largest: Architecture) -> float:
    """The less of the model is left, the more there is to relearn and the less to forget."""
    kept = _kept(architecture, largest)
    return usual_rate(largest.hidden) * min(_RATE_FACTOR / math.pow(kept, _RATE_POWER), _MOST_RATE_FACTOR)


def _choose_start(
    materials: Materials, architecture: Architecture, start: str, allowance: Allowance, rate: float
) -> tuple[str, Encoder]:
    """Sharing weights with small subnets can harm a large one, so then the pretrained slice gets a trial.

    The supernet's weights have recovered from the cut and gain little more. The slice is still climbing when its
    trial ends, so it need only have closed half of the gap.
    """
    shared, is_large = materials.shared, _kept(architecture, materials.shared.architecture) >= _LARGE_SHARE
    if start == "supernet" or (start == "best" and not is_large):
        return "supernet", shared.extract(architecture)
    trainer, fresh = materials.trainer, materials.pretrained.extract(architecture)
    if start == "best":
        rival = trainer.check(shared, [architecture])
        trial = trainer.fit("Trying the pretrained slice", fresh, allowance, rate=rate)
        if rival.merit - trial.best.merit > _GAP_LEFT * max(rival.merit - trial.checks[0].merit, 0):
            return "supernet", shared.extract(architecture)
    return "pretrained", fresh


def _kept(architecture: Architecture, largest: Architecture) -> float:
    return architecture.matrix_weights / largest.matrix_weights
