"""Running a graph in this process, for scores and predictions. Timing happens elsewhere, in the worker."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime

from tinysearch.progress import Progress
from tinysearch.tasks import Floats, Indices, Outputs
from tinysearch.tokenization import Batch, Tokens, in_row_order
from tinysearch.tokenization.batches import group_by_length
from tinysearch_latency.worker import usable_cores

_CHUNK_BATCHES = 256
_TOKENS = 256


class Runner:
    """An ONNX Runtime session on the CPU."""

    def __init__(self, model: bytes, threads: int = 1) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        # Small batches share cores better than they split across them, and no pool is left spinning beside torch.
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # Without this, 8-bit weights that were chosen for another CPU could saturate on this one.
        options.add_session_config_entry("session.x64quantprecision", "1")
        self._runs_at_once = max(1, usable_cores() // threads)
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self._input_names = [value.name for value in self._session.get_inputs()]
        self._first_output = self._session.get_outputs()[0].name

    def run(self, batch: Batch) -> Floats:
        """As the torch model gives them: a span's starts and ends are side by side."""
        inputs = {name: batch.inputs[name] for name in self._input_names}
        if self._first_output == "start_logits":
            return np.stack(self._session.run(None, inputs), axis=-1)
        outputs: Floats = self._session.run([self._first_output], inputs)[0]
        return outputs

    def run_all(self, tokens: Tokens, batch_size: int, progress: Progress | None = None) -> Outputs:
        """Outputs for every row, at the serving batch size: in int8 a row's neighbours affect it a little."""
        groups = np.array_split(np.arange(len(tokens)), range(batch_size, len(tokens), batch_size))
        return in_row_order(self._outputs(tokens, groups, progress))

    def run_by_length(self, tokens: Tokens) -> Outputs:
        """Outputs for every row, in the batches that run fastest."""
        return in_row_order(self._outputs(tokens, group_by_length(np.arange(len(tokens)), tokens.lengths, _TOKENS)))

    def _outputs(
        self, tokens: Tokens, groups: list[Indices], progress: Progress | None = None
    ) -> Iterator[tuple[Batch, Floats]]:
        with ThreadPoolExecutor(self._runs_at_once) as pool:
            for start in range(0, len(groups), _CHUNK_BATCHES):
                chunk = list(map(tokens.batch, groups[start : start + _CHUNK_BATCHES]))
                yield from zip(chunk, (pool.map if chunk[1:] else map)(self.run, chunk), strict=True)
                if progress:
                    progress.update((start + len(chunk)) / len(groups))
