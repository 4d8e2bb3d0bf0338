"""Choose a tagger's start by the budget. A larger model tags better, but loses far more than that once it is cut."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tokenizers import Tokenizer

from tinysearch.architectures import Space
from tinysearch.config.clock import Allowance
from tinysearch.errors import InputError
from tinysearch.model import hub
from tinysearch.model.encoder import Encoder
from tinysearch.model.repository import public_name
from tinysearch.pipeline.audition import frozen_start
from tinysearch.pipeline.plan import LEAST_SHARE
from tinysearch.profiling.devices import DeviceConfig, open_fleet
from tinysearch.profiling.lengths import TextLengths
from tinysearch.profiling.workload import Workload
from tinysearch.progress import say
from tinysearch.study.budget import BudgetConfig, PricedSpace, read_budgets
from tinysearch.study.finalists import Timer
from tinysearch.supernet.records import Supernet
from tinysearch.tasks import Task, Texts
from tinysearch.teacher.catalogue import Start, listed_starts
from tinysearch.teacher.roles import matrix_weights_of
from tinysearch.tokenization import cutting_at, encode
from tinysearch.workdir import Workdir


@dataclass(frozen=True)
class Room:
    """A run's budgets and devices, which `key` fingerprints, and all of its time."""

    key: str
    limits: BudgetConfig
    devices: DeviceConfig
    probes: int
    allowance: Allowance

    def largest_start(self, texts: Texts, task: Task, length: int, usual: str, rivals: Sequence[str]) -> str:
        """Give the usual model, unless a larger rival that reads `length` tokens measures within every budget uncut."""
        weights = {name: matrix_weights_of(hub.load_config(name)) for name in (usual, *rivals)}
        larger = (name for name in rivals if weights[name] > weights[usual])
        for name in sorted(larger, key=weights.__getitem__, reverse=True):
            try:
                encoder, tokenizer = frozen_start(name, task)
            except InputError as error:
                say(f"{name} is passed over. {error}")
                continue
            tokenizer = cutting_at(tokenizer, min(length, encoder.spec.backbone.positions))
            fits = self._holds(encoder, tokenizer, texts, task)
            say(f"The larger {name} {'measures' if fits else 'does not measure'} within the budget uncut.")
            if fits:
                return name
        return usual

    def _holds(self, encoder: Encoder, tokenizer: Tokenizer, texts: Texts, task: Task) -> bool:
        spec, whole = encoder.spec, encoder.architecture
        lengths = TextLengths(spec.backbone.positions).reading(encode(tokenizer, task, texts).windows)
        with open_fleet(self.devices, lengths, Workload(texts, tokenizer, task, spec.head)) as fleet:
            fleet.cover(spec, whole, self.probes, self.allowance.share(LEAST_SHARE))
            timer = Timer(PricedSpace(spec, Space(spec, whole), fleet, self.limits.max_size))
            return all(map(timer.uncut_within, read_budgets(self.limits, None, fleet)))


def trained_start(workdir: Workdir, data: Path | None) -> Start | None:
    """Give the listed start of the workdir's current supernet, if that was trained on this file."""
    current, remembered = Supernet.current(workdir), workdir.remembered().get("data")
    if not (current and current.student_folder.exists() and data and remembered):
        return None
    starts = listed_starts() if Path(remembered).resolve() == data.resolve() else ()
    return next((each for each in starts if public_name(each.model) == current.student.model), None)
