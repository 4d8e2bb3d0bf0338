"""What a whole model computes on a sample of rows, block by block, and how much of it matters to its outputs.

Each batch is stored as it is made, so a pass that broke off carries on. The sample has a fixed most size.
"""

import itertools
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import torch
from safetensors import safe_open
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

from tinysearch.architectures import Head
from tinysearch.config.clock import Allowance
from tinysearch.config.sizes import BATCH_TOKENS, FEWEST_TOKENS
from tinysearch.model.encoder import Encoder
from tinysearch.model.forward import Forward
from tinysearch.problem.records import Rows
from tinysearch.progress import Progress
from tinysearch.tasks import Task
from tinysearch.tasks.losses import TEMPERATURE
from tinysearch.tokenization import Batch, Tokens, encode
from tinysearch.tokenization.corpus import Corpus
from tinysearch.training.accelerator import Accelerator, return_freed_memory
from tinysearch.workdir import RECORD, read_record, write_record
from tinysearch.workdir.tensor_files import load_arrays, save_arrays

_MOST_BYTES = 700e6
# The widest solve has an unknown for each FFN unit.
_TOKENS_FOR_EACH_UNIT = 12
_SHORT_ROW = 8
STATES = "states"


@dataclass(frozen=True)
class Sample:
    """One stored batch. All but `inputs` are by block, which is named as in "2/ffn".

    `stakes` say for each token how far the outputs move with the block's `sum`.
    `errors` estimate the harm of keeping only its first 0, 1, 2... heads or units.
    """

    path: Path
    inputs: dict[str, Tensor]
    stakes: dict[str, Tensor]
    errors: dict[str, Tensor]

    @property
    def mask(self) -> Tensor:
        return self.inputs["attention_mask"].bool()

    def sum(self, block: str) -> Tensor:
        """The block's input plus its update. These are nearly all of the file, so they stay there until needed."""
        with safe_open(self.path, "numpy") as file:
            return torch.from_numpy(file.get_tensor(f"sums:{block}")).view(torch.bfloat16).to(self.mask.device)

    @classmethod
    def load(cls, path: Path, device: torch.device) -> "Sample":
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, array in load_arrays(path, f"Delete {path.parent} and repeat the command.")[0].items():
            part, _, name = key.partition(":")
            if part != "sums":
                parts[part][name] = torch.from_numpy(array).to(device)
        return cls(path, **parts)


@dataclass(frozen=True)
class _Finished:
    batches: int


def calibrate(
    folder: Path,
    whole: Encoder,
    read: Callable[[int], Tokens],
    accelerator: Accelerator,
    allowance: Allowance,
    *,
    adds: bool = False,
) -> list[Sample]:
    """The samples in this folder, made first if need be. If it `adds`, a pass that ran out of time carries on.

    `read` gives rows that hold at least so many tokens, or all that there are.
    """
    record, paths = folder / RECORD, (folder / f"{number}.safetensors" for number in itertools.count())
    if record.exists() and not adds:
        count = read_record(record, _Finished, f"Delete {folder} and repeat the command.").batches
        return [Sample.load(path, whole.device) for path in itertools.islice(paths, count)]
    return_freed_memory()
    shape = whole.architecture
    enough = max(_TOKENS_FOR_EACH_UNIT * max(each.ffn for each in shape.layers), 2 * FEWEST_TOKENS)
    most = min(enough, int(_MOST_BYTES / (4 * len(shape.layers) * shape.hidden)))
    tokens = read(most)
    tokens = tokens.take(tokens.leading(most))
    batches, samples, done = list(tokens.batches(BATCH_TOKENS)), [], 0
    # Any leading batches must be a fair sample of the lengths.
    random.Random(0).shuffle(batches)
    with Progress("Reading the whole model's states") as progress:
        for number, (batch, path) in enumerate(zip(batches, paths, strict=False)):
            if allowance.expired and done >= FEWEST_TOKENS and not path.exists():
                break
            if not path.exists():
                measured = _measure(whole, accelerator, batch, number)
                save_arrays(path, {name: each.cpu().numpy() for name, each in measured.items()})
            samples.append(Sample.load(path, whole.device))
            done += int(samples[-1].mask.sum())
            progress.update((number + 1) / len(batches))
    write_record(record, _Finished(len(samples)))
    return samples


def task_rows(rows: Rows, tokenizer: Tokenizer, task: Task, tokens: int) -> Tokens:
    return encode(tokenizer, task, (rows.train.texts + rows.unlabeled)[: tokens // _SHORT_ROW]).windows


def corpus_rows(corpus: Corpus, tokens: int) -> Tokens:
    # Packed rows are at least half full.
    return corpus.shuffled(0, min(2 * tokens // corpus.length + 1, corpus.training_rows), seed=0)


def error_curves(samples: Sequence[Sample]) -> dict[str, list[float]]:
    """For each block, the harm of keeping each number of its heads or units. It never rises with that number."""
    totals = {block: torch.stack([each.errors[block] for each in samples]).sum(0) for block in samples[0].errors}
    return {block: total.flip(0).cummax(0).values.flip(0).tolist() for block, total in totals.items()}


def _measure(whole: Encoder, accelerator: Accelerator, batch: Batch, seed: int) -> dict[str, Tensor]:
    inputs, taps = accelerator.inputs(batch), cast(dict[str, Tensor], {})
    # Only activations need gradients; one small leaf at the bottom puts them all in the graph.
    leaf = whole.weights["embeddings/norm_bias"].clone().requires_grad_()
    with accelerator.autocast():
        outputs = Forward(whole.spec, whole.weights | {"embeddings/norm_bias": leaf}, taps)(inputs, whole.architecture)
    mask, sample = inputs["attention_mask"].bool(), {f"inputs:{name}": each for name, each in inputs.items()}
    watched = {n: t for n, t in taps.items() if n.endswith(("/sum", "/context", "ffn/units"))}
    gradients = torch.autograd.grad(_random_change(whole.spec.head, outputs, mask, seed), list(watched.values()))
    for (name, tapped), gradient in zip(watched.items(), gradients, strict=True):
        (block, _, kind), value = name.rpartition("/"), tapped.detach().float()
        if kind == "sum":
            # NumPy has no bf16.
            sample[f"sums:{block}"] = value.bfloat16().view(torch.int16)
            sample[f"stakes:{block}"] = gradient.float().square().sum(-1)
            continue
        # Sorting has centred these, so cutting a unit changes the outputs by about its value times its gradient.
        effects = (value * gradient).sum((1, 3) if value.ndim == 4 else 1)
        sample[f"errors:{block}"] = functional.pad(effects.flip(1).cumsum(1).flip(1).square().sum(0), (0, 1))
    return sample


def _random_change(head: Head, outputs: Tensor, mask: Tensor, seed: int) -> Tensor:
    """A random mix of the outputs, whose gradient's square is on average the curvature of the distillation loss."""
    signs = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(seed)).sign().to(outputs.device)
    if head.pooling == "none":
        signs = signs * mask[..., None]
    if head.output == "embedding" or head.outputs == 1:
        return (outputs * signs).sum()
    logits, axis = outputs.detach() / TEMPERATURE, -1
    if head.output == "span":
        logits, axis = logits.masked_fill(~mask[..., None], -torch.inf), 1
    chances = logits.softmax(axis)
    noise = signs * chances.sqrt()
    return (outputs * (noise - chances * noise.sum(axis, keepdim=True))).sum()
