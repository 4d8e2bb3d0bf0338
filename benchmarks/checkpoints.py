"""Real checkpoints of each family: how far our sorted model and its graph are from transformers' last hidden states."""

from dataclasses import replace

import numpy as np
import torch

from harness import Store, make_parser, print_table
from tinysearch.architectures import Head
from tinysearch.graph.builder import build_graph
from tinysearch.model import hub
from tinysearch.model.pretrained import load_pretrained
from tinysearch.model.tokenizer import load_tokenizer
from tinysearch.runtime.session import Runner
from tinysearch.supernet.ordering import order_by_importance
from tinysearch.tokenization import cutting_at, tokenize

MODELS = (
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/all-mpnet-base-v2",
    "answerdotai/ModernBERT-base",
)
LENGTH = 512
FLOATS = (torch.float32, torch.float64)
TEXTS = [("The lighthouse keeper counted the ships, und schrieb alles auf. " * 60,), ("A short one, with padding.",)]


def differences(name: str) -> list[float]:
    """The largest in any unit of any real token: as loaded, as sorted, as a graph, and for scale, theirs in fp64."""
    pretrained, tokenizer = load_pretrained(name), load_tokenizer(name)
    hidden = pretrained.encoder.architecture.hidden
    # Under an identity matrix, the outputs are the hidden states.
    encoder = pretrained.with_new_head(Head(hidden, "none", None, output="embedding"))
    encoder = replace(encoder, spec=replace(encoder.spec, head=Head(hidden, "none", None)))
    tokens = tokenize(cutting_at(tokenizer.backend_tokenizer, LENGTH), TEXTS)
    batch, short = tokens.batch(np.arange(2)), tokenize(cutting_at(tokenizer.backend_tokenizer, 96), TEXTS)
    inputs = {key: torch.from_numpy(values) for key, values in batch.inputs.items()}
    ordered = order_by_importance(
        encoder, [{key: torch.from_numpy(values) for key, values in short.batch(np.arange(2)).inputs.items()}]
    )
    with torch.inference_mode():
        theirs = tokenizer([text for (text,) in TEXTS], padding=True, truncation=True, max_length=LENGTH)
        model = hub.load_model(name, None)[0]
        expected, exact = (model.to(dtype)(**theirs.convert_to_tensors("pt"))[0].numpy() for dtype in FLOATS)
        ours = [each.forward(inputs).numpy() for each in (encoder, ordered)]
    ours.append(Runner(build_graph(ordered.spec, ordered.architecture, ordered.arrays(), "fp32").model).run(batch))
    real = batch.inputs["attention_mask"] == 1
    return [float(np.abs(each - expected)[real].max()) for each in (*ours, exact)]


def main() -> None:
    parser = make_parser(__doc__, "checkpoints", needs_data=False)
    parser.add_argument("--models", nargs="+", default=MODELS)
    arguments = parser.parse_args()
    store = Store(arguments.out)
    rows = [(name, *(f"{each:.2g}" for each in store.once(name, differences, name))) for name in arguments.models]
    print_table(("Checkpoint", "Loaded", "Sorted", "Graph", "transformers in fp64"), rows)


if __name__ == "__main__":
    main()
