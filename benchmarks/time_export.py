"""Times an export folder with onnxruntime and tokenizers alone, as a check on tinysearch's own figure."""

import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

TOKENS = 128


def main(folder: Path, seconds: float) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    row = tokenizer.encode("The film starts slowly, but the last hour repays every minute of waiting. " * 20)
    assert len(row.ids) == TOKENS
    columns = {"input_ids": row.ids, "attention_mask": row.attention_mask, "token_type_ids": row.type_ids}
    inputs = {value.name: np.array([columns[value.name]], dtype=np.int64) for value in session.get_inputs()}
    samples, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        session.run(None, inputs)
        samples.append((time.perf_counter() - start) * 1000)
    print(json.dumps({"median_ms": statistics.median(samples), "runs": len(samples)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]) if sys.argv[2:] else 10)
