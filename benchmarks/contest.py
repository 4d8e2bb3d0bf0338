"""One data set's contest between tinysearch and its rivals. Every step is stored, so it resumes."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import tinysearch
from harness import BERT_TINY, Store, command, data_flags, open_supernet
from rivals import RATE_FACTORS, Rival, whole_model
from stock import export_stock
from tinysearch.architectures import Architecture
from tinysearch.architectures.backbone import PRECISIONS
from tinysearch.exporting.baselines import baseline_outputs
from tinysearch.runtime.session import Runner
from tinysearch.supernet.loaded import TaskSupernet
from tinysearch.tasks import Outputs
from tinysearch.tokenization import tokenize
from tinysearch.workdir import fingerprint
from tinysearch_latency import Device, Graph

# `name`, the `graph` file, and `right`: whether it got each test row right.
Entry: TypeAlias = dict[str, Any]

# A rival that is this near to a budget gets the benefit of the timing noise.
NEAR_ENOUGH = 0.9
SCREENING_SECONDS = 12


@dataclass(frozen=True)
class Rules:
    """One `run` of this many `minutes` serves every budget. `bases` are the models that a rival may be cut from."""

    model: str
    minutes: int
    speedups: tuple[int, ...]
    bases: tuple[str, ...]


@dataclass
class Contest:
    name: str
    rules: Rules
    data_dir: Path
    store: Store
    device: Device
    bert_base: Graph

    def once(self, step: str, *call: Any) -> Any:
        return self.store.once(f"{self.name}: {step}", *call)

    @cached_property
    def run(self) -> dict[str, Any]:
        """The result of our one command."""
        budgets = ",".join(map(self._latency, self.rules.speedups))
        flags = (
            "--model",
            self.rules.model,
            *data_flags(self.data_dir, self.name),
            "--latency",
            budgets,
            "--seq-len",
            128,
        )
        folders = ("--workdir", self._workdir, "--out", self.store.folder / f"{self.name}-exports")
        return dict(self.once("run", command, "run", *flags, "--time", f"{self.rules.minutes}m", *folders))

    def further_search(self, speedup: int) -> dict[str, Any]:
        flags = ("--workdir", self._workdir, "--latency", self._latency(speedup))
        return dict(self.once(f"search at {speedup}x", command, "search", *flags))

    @cached_property
    def loaded(self) -> TaskSupernet:
        _ = self.run
        return open_supernet(self._workdir)

    @property
    def rival_seconds(self) -> float:
        """One budget's share of all that our run had left once it had its teacher."""
        return (60 * self.rules.minutes - self.loaded.supernet.record.seconds) / len(self.rules.speedups)

    def ours(self, speedup: int) -> Entry:
        result = self.run["results"][self.rules.speedups.index(speedup)]
        path, start = Path(result["path"]), result["student"].rpartition("/")[2]
        right = self.once(path.name, lambda: self._right(tinysearch.load(path).outputs(self.loaded.rows.test.texts)[0]))
        return {
            "name": f"tinysearch: {start}, depth {len(Architecture.from_json(result['arch']).layers)}",
            "graph": str((path / "model.onnx").relative_to(self.store.folder)),
            "right": right,
        }

    def references(self) -> list[Entry]:
        """The teacher in each precision, and the floor, which has no graph to time."""

        def teachers() -> list[Entry]:
            graphs = export_stock(self.loaded.pretrained, PRECISIONS, self.device)
            return [self._judge(f"teacher, {precision}", graph) for precision, graph in graphs.items()]

        floor = self._right([*baseline_outputs(self.loaded).values()][-1])
        return [*self.once("teacher", teachers), {"name": "TF-IDF", "graph": None, "right": floor}]

    def best_cut(self, speedup: int) -> Entry | None:
        """Of each base's deepest cut that fits, the one that a short trial favours."""
        fitting = [rival for base in self.rules.bases if (rival := self._deepest(base, speedup))]
        return self._best_of(fitting) if fitting else None

    def bert_tiny(self, _: int) -> Entry:
        """Whole, even where it is too slow for the budget."""
        return self._best_of([Rival(BERT_TINY, 2)])

    def speedup(self, entry: Entry) -> float | None:
        if entry["graph"] is None:
            return None
        graph = Graph((self.store.folder / entry["graph"]).read_bytes(), self.loaded.spec.backbone.vocabulary)
        return float(self.once(f"time {entry['graph']}", self._speedup, graph, 2.0))

    @property
    def _workdir(self) -> Path:
        return self.store.folder / self.name

    def _latency(self, speedup: int) -> str:
        """From BERT-base's quickest of several timings, since a slow period would widen the budgets."""
        timings = (self.device.time(self.bert_base, 2.0).percentile(50) for _ in range(3))
        return f"{self.once('BERT-base', min, timings) / speedup:.3g}ms"

    def _best_of(self, rivals: list[Rival]) -> Entry:
        entrants = itertools.product(rivals, RATE_FACTORS)
        rival, factor = max(entrants, key=lambda each: self.once(f"screen {each[0]} at {each[1]}", self._screen, *each))

        def train() -> Entry:
            encoder = rival.distil(self.loaded, self.rival_seconds, factor, seed=0)
            return self._judge(str(rival), export_stock(encoder, ("int8",), self.device)["int8"])

        return dict(self.once(f"train {rival} at {factor}", train))

    def _deepest(self, base: str, speedup: int) -> Rival | None:
        def stock_speedup(rival: Rival) -> float:
            return self._speedup(export_stock(rival.untrained(self.loaded), ("int8",), self.device)["int8"])

        depth = self.once(f"depth of {base}", lambda: len(whole_model(base, self.loaded).architecture.layers))
        cuts = (Rival(base, layers) for layers in range(1, depth + 1))
        fitting = itertools.takewhile(
            lambda each: self.once(f"time {each}", stock_speedup, each) >= NEAR_ENOUGH * speedup, cuts
        )
        return max(fitting, key=lambda each: each.layers, default=None)

    def _screen(self, rival: Rival, factor: float) -> float:
        encoder = rival.distil(self.loaded, SCREENING_SECONDS, factor, seed=0, validates=False)
        return self.loaded.trainer.check(encoder, [encoder.architecture]).merit

    def _speedup(self, graph: Graph, seconds: float = 1.0) -> float:
        """Timed in turns with BERT-base."""
        timing = self.device.time(graph, seconds, reference=self.bert_base)
        return timing.reference_ms / timing.percentile(50)

    def _judge(self, name: str, graph: Graph) -> Entry:
        """Score a file on the test rows, and keep it to be timed."""
        outputs = Runner(graph.model).run_all(tokenize(self.loaded.tokenizer, self.loaded.rows.test.texts), 1)
        file = f"{self.name}-{fingerprint(name, outputs.tolist())}.onnx"
        (self.store.folder / file).write_bytes(graph.model)
        return {"name": name, "graph": file, "right": self._right(outputs)}

    def _right(self, outputs: Outputs) -> list[bool]:
        return list(map(bool, outputs.argmax(-1) == self.loaded.answered("test").targets("test")))
