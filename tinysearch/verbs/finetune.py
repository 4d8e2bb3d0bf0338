"""`tinysearch finetune`: copy the chosen subnet out of the supernet and train it further."""

from functools import partial

from tinysearch.config.clock import Allowance
from tinysearch.config.settings import Settings
from tinysearch.results import FinetuneResult, first_of_several
from tinysearch.study.winners import read_choices
from tinysearch.supernet.finetuning import is_finetuned, train_further
from tinysearch.supernet.loaded import load_supernet
from tinysearch.training.loop import TrainerConfig
from tinysearch.verbs.train import supernet_or_model
from tinysearch.workdir import Workdir, named


def finetune(workdir: Workdir, settings: Settings, allowance: Allowance, *, reuse: bool = False) -> FinetuneResult:
    """With `reuse`, a subnet that has been trained further before is left as it is."""
    supernet = supernet_or_model(workdir, settings, allowance, may_skip=settings.arch is not None)
    choices = read_choices(supernet, settings.arch, settings.vocab_size)
    loaded = load_supernet(supernet, settings.select(TrainerConfig), settings.stated, choices[0].vocab_size)
    shapes, vocab_size = list(dict.fromkeys(choice.architecture for choice in choices)), loaded.vocab_size
    how = named(settings, "time steps learning_rate token_budget seed start"), settings.chunk_count
    unfinished = workdir.unfinished("finetune", supernet.key, list(map(str, shapes)), vocab_size, *how)
    waiting = [
        each for each in shapes if not (reuse and is_finetuned(supernet.subnet(each, vocab_size), settings.start))
    ]
    for index, shape in enumerate(waiting):
        share = allowance.share_of_time(1 / (len(waiting) - index))
        unfinished.once(shape.key, partial(train_further, loaded, shape, settings.start, share, unfinished))
    unfinished.end()
    records = (supernet.subnet(choice.architecture, vocab_size) for choice in choices)
    return first_of_several([record.result for record in records if record])
