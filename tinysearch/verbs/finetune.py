"""`tinysearch finetune`: copy the chosen subnet out of the supernet and train it further."""

from contextlib import nullcontext
from functools import partial

from tinysearch.architectures import Architecture
from tinysearch.architectures.architecture import NO_ENCODER
from tinysearch.config.clock import Allowance
from tinysearch.config.settings import Settings
from tinysearch.errors import InputError
from tinysearch.results import FinetuneResult, first_of_several
from tinysearch.study.winners import read_choices
from tinysearch.supernet.finetuning import is_finetuned, train_further
from tinysearch.supernet.loaded import LoadedSupernet
from tinysearch.training.loop import TrainerConfig
from tinysearch.training.pace import Pace
from tinysearch.verbs.loading import load_supernet
from tinysearch.verbs.train import supernet_or_model
from tinysearch.workdir import Workdir, named


def finetune(workdir: Workdir, settings: Settings, allowance: Allowance) -> FinetuneResult:
    supernet = supernet_or_model(workdir, settings, allowance, may_skip=settings.arch is not None)
    choices = read_choices(supernet, settings.arch, settings.vocab_size)
    loaded = load_supernet(supernet, settings.select(TrainerConfig), settings.stated, choices[0].vocab_size)
    if all(each.architecture == NO_ENCODER for each in choices):
        raise InputError("The winner is n-grams alone, which need no more training. Run `tinysearch export`.")
    with Pace.kept() if allowance.deadline else nullcontext():
        return first_of_several(train_winners(loaded, settings, allowance))


def train_winners(
    loaded: LoadedSupernet,
    settings: Settings,
    allowance: Allowance,
    *,
    reuse: bool = False,
    spared: Architecture | None = None,
) -> list[FinetuneResult]:
    """Train each budget's winner, or --arch, but the `spared` shape. With `reuse`, none is trained a second time."""
    supernet, workdir = loaded.supernet, loaded.supernet.workdir
    choices = read_choices(supernet, settings.arch, settings.vocab_size)
    cuts = {(supernet.of_winner(each.search), each.architecture): each.search for each in choices}
    cuts = {cut: search for cut, search in cuts.items() if cut != (supernet, spared) and cut[1] != NO_ENCODER}
    how, vocab_size = named(settings, "time steps learning_rate token_budget seed start"), loaded.vocab_size
    unfinished = workdir.unfinished(
        "finetune", supernet.key, [str(shape) for _, shape in cuts], vocab_size, how, settings.chunk_count
    )
    waiting = [cut for cut in cuts if not (reuse and is_finetuned(cut[0].subnet(cut[1], vocab_size), settings.start))]
    for index, (source, shape) in enumerate(waiting):
        share = allowance.share_of_time(1 / (len(waiting) - index))
        search = cuts[source, shape]
        train = partial(train_further, loaded.of_winner(search), shape, settings.start, share, unfinished, search)
        unfinished.once(shape.key + ("" if source == supernet else source.key), train)
    unfinished.end()
    records = (supernet.of_winner(each.search).subnet(each.architecture, vocab_size) for each in choices)
    return [record.result for record in records if record]
