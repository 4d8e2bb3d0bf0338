"""One data set's contest between tinysearch and its rivals. Every step is stored, so it resumes."""

import json
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from harness import Store, command, data_flags, open_materials, time_in_turns
from rivals import BASES, RATE_FACTORS, Rival, tfidf_right, whole_model
from stock import export_stock
from tinysearch.architecture import Architecture, Attention, Layer
from tinysearch.backbone import PRECISIONS
from tinysearch.graph.builder import build_probe
from tinysearch.graph.runtime import Runner
from tinysearch.readers.tokens import tokenize
from tinysearch.stages.materials import Materials
from tinysearch_latency import Device, Graph

# `name`, `speedup` over BERT-base, and `right`: for each test row, the share of seeds that got it right.
Entry: TypeAlias = dict[str, Any]

BUDGET_SECONDS, SCREENING_SECONDS = 300, 60


@dataclass(frozen=True)
class Rules:
    model: str
    supernet_minutes: float
    speedups: tuple[int, ...]
    seeds: int = 1
    shorter_supernets: tuple[float, ...] = ()


@dataclass
class Contest:
    """`scale` shrinks every training time, for a rehearsal."""

    name: str
    rules: Rules
    data_dir: Path
    store: Store
    device: Device
    bert_base: Graph
    bert_base_ms: float
    scale: float

    def once(self, step: str, *call: Any) -> Any:
        return self.store.once(f"{self.name} at scale {self.scale:g}: {step}", *call)

    def workdir(self, minutes: float) -> Path:
        """A workdir whose supernet trained for this long."""
        folder = self.store.folder / f"{self.name}-{minutes * self.scale:g}m"
        flags = ("--workdir", folder, "--model", self.rules.model, *data_flags(self.data_dir, self.name))
        self.once(f"{minutes:g}-minute supernet", command, "train", *flags, "--time", f"{minutes * self.scale:g}m")
        self.once(f"{minutes:g}-minute profile", command, "profile", "--workdir", folder)
        return folder

    @cached_property
    def materials(self) -> Materials:
        return open_materials(self.workdir(self.rules.supernet_minutes))

    def references(self) -> list[Entry]:
        """The teacher in each precision, and the floor, which has no graph to time."""

        def teachers() -> list[Entry]:
            graphs = export_stock(self.materials.pretrained, PRECISIONS, self.device)
            return [self._judge(f"teacher, {precision}", graph) for precision, graph in graphs.items()]

        floor = self.once("TF-IDF", lambda: tfidf_right(self.materials.rows))
        return [*self.once("teacher", teachers), {"name": "TF-IDF", "speedup": None, "right": floor}]

    def ours(self, speedup: int, minutes: float) -> Entry:
        found, seconds = self._search(speedup, minutes)
        name = f"tinysearch, {minutes:g}-minute supernet"
        return self._subnet(
            name, speedup, minutes, found["arch"], found["precision"], "best", seconds, self.rules.seeds
        )

    def trained_alone(self, speedup: int) -> Entry:
        minutes = self.rules.supernet_minutes
        found, seconds = self._search(speedup, minutes)
        return self._subnet(
            "our shape, trained alone", speedup, minutes, found["arch"], found["precision"], "pretrained", seconds
        )

    def hand_picked(self, speedup: int) -> Entry:
        arch = self.once(f"{speedup}x uniform shape", self._uniform_shape, speedup)
        seconds = BUDGET_SECONDS * self.scale
        return self._subnet("uniform shape", speedup, self.rules.supernet_minutes, arch, "int8", "best", seconds)

    def best_rival(self, speedup: int) -> Entry:
        """Each base's deepest cut that fits is screened at two rates. The best then gets our time."""
        fitting = [rival for base in BASES if (rival := self._deepest(base, speedup))]
        entrants = [(rival, factor) for rival in fitting for factor in RATE_FACTORS]
        rival, factor = max(entrants, key=lambda each: self.once(f"screen {each[0]} at {each[1]}", self._screen, *each))
        seconds = (BUDGET_SECONDS + self.rules.supernet_minutes * 60 / 3) * self.scale

        def train() -> Entry:
            encoder = rival.distil(self.materials, seconds, factor, seed=0)
            return self._judge(str(rival), export_stock(encoder, ("int8",), self.device)["int8"])

        entry: Entry = self.once(f"train {rival} at {factor}", train)
        return entry

    def _search(self, speedup: int, minutes: float) -> tuple[dict[str, Any], float]:
        """The winner, and what is left of the budget's time."""
        flags = ("--workdir", self.workdir(minutes), "--latency", f"{self.bert_base_ms / speedup:.3f}ms")
        trials = ("--trials", max(8, round(60 * self.scale)))
        found = self.once(f"{speedup}x search of {minutes:g} minutes", command, "search", *flags, *trials)
        return found, max(BUDGET_SECONDS * self.scale - found["seconds"], BUDGET_SECONDS * self.scale / 2)

    def _subnet(
        self,
        name: str,
        speedup: int,
        minutes: float,
        arch: object,
        precision: str,
        start: str,
        seconds: float,
        seeds: int = 1,
    ) -> Entry:
        def train(seed: int) -> Entry:
            flags = ("--workdir", self.workdir(minutes), "--arch", json.dumps(arch))
            trained = command("finetune", *flags, "--start", start, "--seed", seed, "--time", f"{seconds:.0f}s")
            out = self.store.folder / "export"
            command("export", *flags, "--precision", precision, "--out", out, "--overwrite")
            # Left in place, it would stand in for any later run of this shape that validates worse.
            shutil.rmtree(trained["path"])
            graph = Graph((out / "model.onnx").read_bytes(), self.materials.spec.backbone.vocabulary)
            return self._judge(name, graph)

        runs = [self.once(f"{speedup}x {name}, seed {seed}", train, seed) for seed in range(seeds)]
        return {key: np.mean([run[key] for run in runs], axis=0).tolist() for key in ("speedup", "right")} | {
            "name": name
        }

    def _uniform_shape(self, speedup: int) -> object:
        """FFN = 4 x hidden and Q/K/V = hidden: of each width's deepest stack that fits, the best as inherited."""
        materials, largest = self.materials, self.materials.supernet.space.largest
        size, last = materials.spec.backbone.source_head_size, len(largest.layers) - 1
        fitting = []
        for hidden in range(largest.hidden, size - 1, -2 * size):
            for lower in range(last, -1, -1):
                layers = (
                    Layer(source, Attention(hidden // size, size), 4 * hidden) for source in (*range(lower), last)
                )
                shape = Architecture(hidden, tuple(layers))
                if (
                    self.device.time(build_probe(materials.spec, shape, "int8"), 0.2).percentile(50)
                    <= self.bert_base_ms / speedup
                ):
                    fitting.append(shape)
                    break
        return max(fitting, key=lambda shape: materials.trainer.check(materials.shared, [shape]).merit).to_json()

    def _deepest(self, base: str, speedup: int) -> Rival | None:
        def stock_ms(rival: Rival) -> float:
            graph = export_stock(rival.untrained(self.materials), ("int8",), self.device)["int8"]
            return self.device.time(graph, 1.0).percentile(50)

        deepest = None
        for layers in range(
            1, self.once(f"depth of {base}", lambda: len(whole_model(base, self.materials).architecture.layers)) + 1
        ):
            if self.once(f"time {Rival(base, layers)}", stock_ms, Rival(base, layers)) > self.bert_base_ms / speedup:
                break
            deepest = Rival(base, layers)
        return deepest

    def _screen(self, rival: Rival, factor: float) -> float:
        encoder = rival.distil(self.materials, SCREENING_SECONDS * self.scale, factor, seed=0)
        return self.materials.trainer.assess(encoder, encoder.architecture, self.materials.validation).merit

    def _judge(self, name: str, graph: Graph) -> Entry:
        """Score a file on the test rows, and time it in turns with BERT-base."""
        materials, test = self.materials, self.materials.rows.test
        outputs = Runner(graph.model).run_all(tokenize(materials.tokenizer, test.texts), batch_size=1)
        targets = materials.validation.task.targets(test.labels or (), materials.supernet.teacher.classes)
        ms = time_in_turns({"entry": graph, "base": self.bert_base}, self.device, rounds=2)
        return {"name": name, "speedup": ms["base"] / ms["entry"], "right": (outputs.argmax(-1) == targets).tolist()}
