"""Copying a subnet out of the supernet and training it further."""

import math
import time
from functools import partial

from tinysearch.architectures import Architecture
from tinysearch.config.clock import MAIN_SHARE, Allowance
from tinysearch.model.encoder import Encoder
from tinysearch.progress import say
from tinysearch.results import FinetuneResult, SearchResult
from tinysearch.supernet.checkpoints import save_checkpoint
from tinysearch.supernet.loaded import LoadedSupernet
from tinysearch.supernet.records import SubnetRecord
from tinysearch.supernet.refit import REFIT
from tinysearch.supernet.word_storage import rounded_to_fit
from tinysearch.training.loop import usual_rate
from tinysearch.workdir import RECORD, Unfinished, atomic, write_record

_RATE_FACTOR, _RATE_POWER, _MOST_RATE_FACTOR = 0.35, 0.7, 5.0
# The refit of a subnet with this share of the weights is far ahead of another start, and may beat shared weights.
LARGE_SHARE = 0.25
_NO_LAYERS_RATE = 3e-3
_USUAL_STEPS = 800


def is_finetuned(record: SubnetRecord | None, start: str) -> bool:
    return (
        record is not None
        and (record.result.steps > 0 or record.result.start == REFIT)
        and start in ("best", record.result.start)
    )


def train_further(
    loaded: LoadedSupernet,
    architecture: Architecture,
    wanted_start: str,
    allowance: Allowance,
    unfinished: Unfinished,
    search: SearchResult | None = None,
) -> None:
    say(f"Training {architecture} further, on {loaded.accelerator}.")
    loaded.calibrating = allowance.share(1 - MAIN_SHARE)
    supernet, trainer = loaded.supernet, loaded.trainer_of(architecture)
    start, subnet = _first_weights(loaded, architecture, wanted_start)
    started = time.monotonic()
    inherited = trainer.assess(subnet if loaded.solves else loaded.inherited(architecture), architecture)
    # Scoring the result takes as long again.
    allowance = allowance.reserving(time.monotonic() - started)
    allowance = allowance.or_else(
        usual_steps=min(max(trainer.steps_in(1), 100), _USUAL_STEPS), most_steps=max(trainer.steps_in(10), 300)
    )
    rate = further_rate(loaded, architecture)

    checkpoint = unfinished.checkpoint(f"{architecture.key}-{start}" + supernet.key * bool(supernet.record.lead_key))
    with rounded_to_fit(loaded, subnet, *(search.precision, search.max_size_bytes) if search else ("int8", None)):
        new_head = supernet.student.is_only_probed
        history = trainer.fit(
            "Training the subnet", subnet, allowance, rate=rate, new_head=new_head, checkpoint=checkpoint
        )
        final = trainer.assess(subnet, architecture)
    if start == REFIT and not loaded.solves and final.merit < inherited.merit:
        say(f"The refitted slice ended at {final.score:.3f}, so the inherited weights stand.")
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
        student=supernet.student.model,
    )
    with atomic(folder) as staging:
        write_record(staging / RECORD, SubnetRecord(result, final.merit, history, hides_rare_tokens=True))
        save_checkpoint(staging, supernet.student, loaded.tokenizer, subnet)


def further_rate(loaded: LoadedSupernet, architecture: Architecture) -> float:
    student, stated = loaded.supernet.student, loaded.config.learning_rate
    if student.is_general or student.from_random:
        return stated or usual_rate(architecture.hidden)
    return stated or subnet_rate(architecture, student.shape.architecture)


def subnet_rate(architecture: Architecture, largest: Architecture) -> float:
    """The less of the model is left, the more there is to relearn and the less to forget."""
    if not architecture.layers:
        return _NO_LAYERS_RATE
    kept = _kept(architecture, largest)
    return usual_rate(largest.hidden) * min(_RATE_FACTOR / math.pow(kept, _RATE_POWER), _MOST_RATE_FACTOR)


def _first_weights(loaded: LoadedSupernet, architecture: Architecture, wanted: str) -> tuple[str, Encoder]:
    """Sharing weights with small subnets can harm a large one, so then a refit competes with the supernet's."""
    supernet, is_evolved = loaded.supernet, loaded.supernet.own_weights(architecture).exists()
    is_shared = supernet.record.history.steps or is_evolved
    shared = None
    if is_shared:
        shared = loaded.inherited(architecture) if is_evolved else loaded.sliced(loaded.shared, architecture)
    is_large = _kept(architecture, supernet.space.largest) >= LARGE_SHARE or supernet.student.is_general
    if wanted == "best" and loaded.can_refit(architecture) and (is_large or not is_shared):
        refitted, check = loaded.refitted(architecture), partial(loaded.trainer.check, watched=[architecture])
        if shared is None or check(refitted).merit > check(shared).merit:
            return REFIT, refitted
    if wanted == "pretrained" or shared is None:
        return "pretrained", loaded.sliced(loaded.pretrained, architecture)
    return "supernet", shared.extract(architecture)


def _kept(architecture: Architecture, largest: Architecture) -> float:
    return architecture.matrix_weights / largest.matrix_weights
