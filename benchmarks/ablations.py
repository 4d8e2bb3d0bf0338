"""What each part of the method is worth: one subnet, trained for equal steps with one thing changed.

It uses the SST-2 workdir that accuracy.py leaves, and scores on validation rows only.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from harness import SST2_TEACHER, Store, make_parser, open_supernet, print_table
from intervals import in_points
from tinysearch.architectures import Architecture, Attention, Layer
from tinysearch.config.clock import Allowance
from tinysearch.model.encoder import Encoder
from tinysearch.model.pretrained import load_pretrained
from tinysearch.training.task_trainer import TaskTrainer

STEPS, RATE = 200, 1e-4


def shape(hidden: int, lower_layers: int, heads: int, head_size: int, ffn: int) -> Architecture:
    lower = (Layer(source, Attention(heads, head_size), ffn) for source in range(lower_layers))
    return Architecture(hidden, (*lower, Layer(5, Attention(12, 64), 1024)))


def train(trainer: TaskTrainer, source: Encoder, architecture: Architecture, rate: float = RATE) -> dict[str, Any]:
    subnet, rows = source.extract(architecture), trainer.validation
    replace(trainer, validation=rows.leading(1500)).fit("Training", subnet, Allowance(steps=STEPS), rate=rate)
    outputs = trainer.accelerator.outputs(subnet, architecture, rows.tokens)
    return {"right": (outputs.argmax(-1) == rows.targets).tolist(), "loss": rows.assess(outputs).loss}


def main() -> None:
    parser = make_parser(__doc__, "ablations", needs_data=False)
    parser.add_argument("--workdir", type=Path, default=Path("benchmark-runs/accuracy/sst2"))
    arguments = parser.parse_args()
    store, loaded = Store(arguments.out), open_supernet(arguments.workdir)
    trainer, ordered = loaded.trainer, loaded.pretrained
    untaught = replace(trainer.training, taught=np.full_like(trainer.training.taught, np.nan))
    # These shapes all hold the same matrix weights below the last layer.
    usual, whole_heads = shape(768, 5, 6, 32, 512), shape(768, 5, 3, 64, 512)
    shallow, narrow = shape(768, 2, 12, 40, 1280), shape(384, 5, 12, 32, 1024)
    runs: dict[str, tuple[Any, ...]] = {
        "Sorted, distilled, deep and thin": (trainer, ordered, usual),
        "The same, another seed": (trainer.with_seed(1), ordered, usual),
        "3 whole heads for 6 half heads": (trainer, ordered, whole_heads),
        "That, and not sorted": (trainer, load_pretrained(SST2_TEACHER).encoder, whole_heads),
        "3 thick layers for 6 thin ones": (trainer, ordered, shallow),
        "Half the hidden width, twice the blocks": (trainer, ordered, narrow, 2 * RATE),
        "True labels only": (replace(trainer, training=untaught), ordered, usual),
        "Word embeddings trained too": (replace(trainer, word_rate=1.0), ordered, usual),
    }
    results = {name: store.once(name, train, *run) for name, run in runs.items()}
    first = next(iter(results.values()))
    rows = (
        (
            name,
            f"{np.mean(each['right']):.3f}",
            "" if each is first else in_points(each["right"], first["right"]),
            f"{each['loss']:.3f}",
        )
        for name, each in results.items()
    )
    print_table(("Variant", f"Accuracy on {len(first['right']):,} rows", "Change in points", "Loss"), rows)


if __name__ == "__main__":
    main()
