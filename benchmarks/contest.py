"""One data set's contest between tinysearch and its rivals. Every step is stored, so it resumes."""

import itertools
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias
from unittest import mock

import numpy as np

import tinysearch
from harness import Store, command, data_flags, open_materials
from rivals import BASES, RATE_FACTORS, Rival, tfidf_right, whole_model
from stock import export_stock
from tinysearch.architectures import Architecture, Attention, Layer
from tinysearch.architectures.backbone import PRECISIONS
from tinysearch.config.clock import Allowance
from tinysearch.config.resolve import resolve_settings
from tinysearch.graph.builder import build_probe
from tinysearch.graph.runtime import Runner
from tinysearch.profiling.pricing import Profile
from tinysearch.profiling.profiler import Profiler
from tinysearch.stages.search import search as search_within
from tinysearch.stages.task_materials import TaskSupernet
from tinysearch.tokenization.tokens import tokenize
from tinysearch.workdir import Workdir, fingerprint
from tinysearch_latency import Device, Graph

# `name`, the `graph` file, and `right`: for each test row, the share of seeds that got it right.
Entry: TypeAlias = dict[str, Any]

# A rival that is this near to a budget gets the benefit of the timing noise.
NEAR_ENOUGH = 0.9
# As in `tinysearch run`.
SEARCH_SHARE = 0.3
BASE_TIMINGS = 5


@dataclass(frozen=True)
class Rules:
    """`budget_seconds` is for the search and the further training at one budget."""

    model: str
    supernet_minutes: float
    budget_seconds: float
    speedups: tuple[int, ...]
    seeds: int = 1
    screening_seconds: float = 60
    shorter_supernets: tuple[float, ...] = ()
    # Then the screens flatter its cuts, so small models are screened apart, and a cut runs at the first budget only.
    teacher_saw_validation: bool = False


@dataclass(frozen=True)
class Plan:
    """A subnet to train further, and for how long."""

    minutes: float
    arch: Any
    precision: str
    seconds: float
    start: str = "best"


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

    def workdir(self, minutes: float) -> Path:
        """A workdir whose supernet trained for this long."""
        folder = self.store.folder / f"{self.name}-{minutes:g}m"
        flags = ("--workdir", folder, "--model", self.rules.model, *data_flags(self.data_dir, self.name))
        self.once(f"{minutes:g}-minute supernet", command, "train", *flags, "--time", f"{minutes:g}m")
        self.once(f"{minutes:g}-minute profile", command, "profile", "--workdir", folder)
        return folder

    @cached_property
    def loaded(self) -> TaskSupernet:
        return open_materials(self.workdir(self.rules.supernet_minutes))

    def references(self) -> list[Entry]:
        """The teacher in each precision, and the floor, which has no graph to time."""

        def teachers() -> list[Entry]:
            graphs = export_stock(self.loaded.pretrained, PRECISIONS, self.device)
            return [self._judge(f"teacher, {precision}", graph) for precision, graph in graphs.items()]

        floor = self.once("TF-IDF", lambda: tfidf_right(self.loaded.rows))
        return [*self.once("teacher", teachers), {"name": "TF-IDF", "graph": None, "right": floor}]

    def speedup(self, entry: Entry) -> float | None:
        """Taken once all training is over, when the machine is quiet."""
        if entry["graph"] is None:
            return None
        graph = Graph((self.store.folder / entry["graph"]).read_bytes(), self.loaded.spec.backbone.vocabulary)
        return float(self.once(f"time {entry['graph']}", self._speedup, graph, 2.0))

    def ours(self, speedup: int, minutes: float) -> Entry:
        if minutes == self.rules.supernet_minutes:
            return self._subnet("tinysearch", speedup, self._search(speedup, minutes), self.rules.seeds)
        return self._subnet(f"tinysearch, {minutes:g}-minute supernet", speedup, self._search(speedup, minutes))

    def trained_alone(self, speedup: int) -> Entry:
        plan = self._search(speedup, self.rules.supernet_minutes)
        return self._subnet("our shape, trained alone", speedup, replace(plan, start="pretrained"))

    def hand_picked(self, speedup: int) -> Entry:
        arch = self.once(f"{speedup}x uniform shape", self._uniform_shape, speedup)
        plan = replace(self._search(speedup, self.rules.supernet_minutes), arch=arch, precision="int8")
        return self._subnet("uniform shape", speedup, plan)

    def best_rival(self, speedup: int, bases: tuple[str, ...] = BASES) -> Entry:
        """Each base's deepest cut that fits is screened at two rates. The best, or else BERT-tiny, gets our time."""
        fitting = [rival for base in bases if (rival := self._deepest(base, speedup))]
        fitting = fitting or [rival for rival in [self._deepest(BASES[-1], speedup)] if rival]
        entrants = [(rival, factor) for rival in fitting for factor in RATE_FACTORS]
        rival, factor = max(entrants, key=lambda each: self.once(f"screen {each[0]} at {each[1]}", self._screen, *each))
        seconds = self.rules.budget_seconds + self.rules.supernet_minutes * 60 / 3

        def train() -> Entry:
            encoder = rival.distil(self.loaded, seconds, factor, seed=0)
            return self._judge(str(rival), export_stock(encoder, ("int8",), self.device)["int8"])

        entry: Entry = self.once(f"train {rival} at {factor} for {seconds:g}s", train)
        return entry

    def _base_timing(self) -> list[float]:
        """BERT-base and the profiler's reference, at the quickest of several tries: a slow spell widens budgets."""

        def quickest() -> list[float]:
            profiler = Profiler(self.loaded.supernet.workdir, self.device)
            timings = (profiler.time(self.bert_base, 3.0, min_runs=8) for _ in range(BASE_TIMINGS))
            return min([each.percentile(50), each.reference_ms] for each in timings)

        return list(self.once("BERT-base", quickest))

    def _search(self, speedup: int, minutes: float) -> Plan:
        """The winner, and what is left of the budget's time."""
        workdir, seconds = self.workdir(minutes), self.rules.budget_seconds
        base_ms, base_reference_ms = self._base_timing()

        def search() -> dict[str, Any]:
            options = {"workdir": workdir, "latency": f"{base_ms / speedup:.3f}ms"}

            def drift(profile: Profile, reference_ms: float | None = None) -> float:
                """Like the rivals', our budget is a ratio to BERT-base, with no room kept for slow spells."""
                return base_reference_ms / (reference_ms or profile.table.usual_reference_ms)

            started, allowance = time.monotonic(), Allowance.starting_now(SEARCH_SHARE * seconds)
            with mock.patch.object(Profile, "drift", drift):
                found = search_within(Workdir(workdir), resolve_settings(options, frozenset(options)), allowance)
            return found.to_json() | {"seconds": time.monotonic() - started}

        found = self.once(f"{speedup}x search of {minutes:g} minutes for {seconds:g}s", self._alone, workdir, search)
        return Plan(minutes, found["arch"], found["precision"], max(seconds - found["seconds"], 1))

    def _subnet(self, name: str, speedup: int, plan: Plan, seeds: int = 1) -> Entry:
        workdir = self.workdir(plan.minutes)

        def train(seed: int) -> Entry:
            trained = tinysearch.finetune(
                workdir=workdir, arch=plan.arch, start=plan.start, seed=seed, time=f"{plan.seconds:.0f}s"
            )
            with tempfile.TemporaryDirectory() as out:
                exported = tinysearch.export(workdir=workdir, arch=plan.arch, precision=plan.precision, out=out)
                graph = Graph((exported.path / "model.onnx").read_bytes(), self.loaded.spec.backbone.vocabulary)
            # Left in place, it would stand in for any later run of this shape that validates worse.
            shutil.rmtree(trained.path)
            return self._judge(name, graph) | {"validation": trained.score, "steps": trained.steps}

        runs = [
            self.once(f"{speedup}x {name} for {plan.seconds:.0f}s, seed {seed}", self._alone, workdir, train, seed)
            for seed in range(seeds)
        ]
        return dict(runs[0], right=np.mean([run["right"] for run in runs], axis=0).tolist())

    def _alone(self, workdir: Path, step: Callable[..., Any], *arguments: Any) -> Any:
        """A workdir takes one command at a time."""
        with self.store.claim(workdir.name):
            return step(*arguments)

    def _uniform_shape(self, speedup: int) -> object:
        """FFN = 4 x hidden and Q/K/V = hidden: of each width's deepest stack that fits, the best as inherited."""
        loaded, largest = self.loaded, self.loaded.supernet.space.largest
        size, last = loaded.spec.backbone.source_head_size, len(largest.layers) - 1
        profiler = Profiler(loaded.supernet.workdir, self.device)
        base_ms, base_reference_ms = self._base_timing()

        def shape(hidden: int, lower: int) -> Architecture:
            sources = (*range(lower), last)
            return Architecture(
                hidden, tuple(Layer(each, Attention(hidden // size, size), 4 * hidden) for each in sources)
            )

        def fits(each: Architecture) -> bool:
            timing = profiler.time(build_probe(loaded.spec, each, "int8"), 0.2, min_runs=8)
            return timing.percentile(50) / timing.reference_ms <= base_ms / base_reference_ms / speedup

        stacks = (
            list(itertools.takewhile(fits, (shape(hidden, lower) for lower in range(last + 1))))
            for hidden in range(largest.hidden, size - 1, -2 * size)
        )
        deepest = [stack[-1] for stack in stacks if stack]
        return max(deepest, key=lambda each: loaded.trainer.check(loaded.shared, [each]).merit).to_json()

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
        encoder = rival.distil(self.loaded, self.rules.screening_seconds / len(RATE_FACTORS), factor, seed=0)
        return self.loaded.trainer.assess(encoder, encoder.architecture).merit

    def _speedup(self, graph: Graph, seconds: float = 1.0) -> float:
        """Timed in turns with BERT-base."""
        timing = self.device.time(graph, seconds, reference=self.bert_base)
        return timing.reference_ms / timing.percentile(50)

    def _judge(self, name: str, graph: Graph) -> Entry:
        """Score a file on the test rows, and keep it to be timed."""
        loaded, test = self.loaded, self.loaded.rows.test
        outputs = Runner(graph.model).run_all(tokenize(loaded.tokenizer, test.texts), batch_size=1)
        targets = loaded.answered("test").targets("test")
        file = f"{self.name}-{fingerprint(name, outputs.tolist())}.onnx"
        (self.store.folder / file).write_bytes(graph.model)
        return {"name": name, "graph": file, "right": (outputs.argmax(-1) == targets).tolist()}
