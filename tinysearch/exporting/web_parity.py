"""How far a web page's answers are from Python's, measured in the page's own runtime."""

from dataclasses import dataclass

import numpy as np

from tinysearch.errors import counted
from tinysearch.profiling.npm import web_runtime
from tinysearch.progress import warn
from tinysearch.runtime.predictions import Embedding, Score
from tinysearch.runtime.session import Runner
from tinysearch.runtime.tokenizer import Splitter
from tinysearch.runtime.windows import encode
from tinysearch.tasks import Task, Texts, ragged
from tinysearch_latency import WASM, DeviceError, Graph, Route, Serving, WasmDevice

_MOST_ROWS, _MOST_TOKENS = 200, 4000


@dataclass(frozen=True)
class Parity:
    """`differing` counts the rows with another answer, and is None where the answers are numbers."""

    rows: int
    differing: int | None
    largest_gap: float

    def __str__(self) -> str:
        gap = f"no output differed by more than {self.largest_gap:.2g}"
        if self.differing is None:
            return f"At export, on {counted(self.rows, 'text')}, {gap} from Python's."
        same = f"{self.rows - self.differing} of {counted(self.rows, 'text')}"
        return f"At export, this runtime gave Python's answer on {same}, and {gap}."


def measure_parity(task: Task, splitter: Splitter, model: bytes, texts: Texts) -> Parity | None:
    encoded = encode(splitter, task, texts[:_MOST_ROWS])
    encoded = encoded.take(encoded.leading(_MOST_TOKENS))
    windows, texts = encoded.windows, texts[: len(encoded)]
    inputs = [{name: ids.tolist() for name, ids in windows.alone(at).items()} for at in range(len(windows))]
    try:
        with WasmDevice(Serving(WASM, seq_len=len(windows.ids[0])), Route(), web_runtime("--format web")) as device:
            rows = [np.array(each[0], np.float32) for each in device.outputs(Graph(model, 1), inputs)]
    except DeviceError as error:
        warn(f"The page's answers were not compared with Python's. {error}")
        return None
    theirs, ours = ragged(rows) if task.reads_tokens else np.array(rows), Runner(model).run_all(windows, 1)
    gap = max(float(np.abs(first - second).max()) for first, second in zip(ours, theirs, strict=True))
    pairs = list(zip(*(task.decode(texts, encoded.gather(each)) for each in (ours, theirs)), strict=True))
    are_numbers = isinstance(pairs[0][0], Score | Embedding)
    return Parity(len(texts), None if are_numbers else sum(bool(first.gap(second)) for first, second in pairs), gap)
