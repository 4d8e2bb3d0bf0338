"""Choose a tagger's start by the budget. A larger model tags better, but loses far more than that once it is cut."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokenizers import Tokenizer

from tinysearch.architectures import Space
from tinysearch.config.clock import Allowance
from tinysearch.errors import InputError
from tinysearch.model.encoder import Encoder
from tinysearch.pipeline.audition import frozen_start
from tinysearch.pipeline.plan import LEAST_SHARE
from tinysearch.profiling.devices import DeviceConfig, open_fleet
from tinysearch.profiling.lengths import TextLengths
from tinysearch.profiling.workload import Workload
from tinysearch.progress import say
from tinysearch.study.budget import BudgetConfig, PricedSpace, read_budgets
from tinysearch.study.finalists import Timer
from tinysearch.table import sample_of
from tinysearch.tasks import Task, Texts
from tinysearch.tokenization import encode


@dataclass(frozen=True)
class Room:
    """A run's budgets and devices, which `key` fingerprints, and all of its time."""

    key: str
    limits: BudgetConfig
    devices: DeviceConfig
    probes: int
    allowance: Allowance

    def largest_start(self, texts: Texts, task: Task, usual: str, rivals: Sequence[str]) -> str:
        """Give the usual model, unless a larger rival measures within every budget as it is."""
        chosen, weights = usual, frozen_start(usual, task)[0].architecture.matrix_weights
        for name in rivals:
            try:
                encoder, tokenizer = frozen_start(name, task)
            except InputError as error:
                say(f"{name} is passed over. {error}")
                continue
            if encoder.architecture.matrix_weights > weights:
                fits = self._holds(encoder, tokenizer, sample_of(list(texts)), task)
                say(f"The larger {name} {'measures' if fits else 'does not measure'} within the budget uncut.")
                chosen, weights = (name, encoder.architecture.matrix_weights) if fits else (chosen, weights)
        return chosen

    def _holds(self, encoder: Encoder, tokenizer: Tokenizer, texts: Texts, task: Task) -> bool:
        spec, whole = encoder.spec, encoder.architecture
        lengths = TextLengths(spec.backbone.positions).reading(encode(tokenizer, task, texts).windows)
        with open_fleet(self.devices, lengths, Workload(texts, tokenizer, task, spec.head)) as fleet:
            fleet.cover(spec, whole, self.probes, self.allowance.share(LEAST_SHARE))
            timer = Timer(PricedSpace(spec, Space(spec, whole), fleet, self.limits.max_size))
            return all(map(timer.uncut_within, read_budgets(self.limits, None, fleet)))
