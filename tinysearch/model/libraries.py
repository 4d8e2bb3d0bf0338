"""A checkpoint, run from text by the library that it was saved for. That is what the checkpoint means."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from tinysearch.model import repository
from tinysearch.model.tokenizer import backend_of
from tinysearch.tasks import Floats, Outputs, Texts, ragged

SENTENCE_TRANSFORMERS = "sentence-transformers"
_BATCH_ROWS = 16


@dataclass(frozen=True)
class Original:
    """`run` gives logits or vectors. A head that reads every token gives a line for each."""

    library: str
    run: Callable[[Texts], Outputs]
    model: Any
    tokenizer: Tokenizer | None = None


def logits_of(result: Any) -> Tensor:
    """A span's starts and ends are side by side."""
    logits: Tensor = torch.stack(result[:2], -1) if "start_logits" in result else result.logits
    return logits


def in_transformers(model: Any, tokenizer: Any, max_length: int) -> Original:
    """Row by row, as its pipelines do. With no head, a text's vector is the mean of its tokens."""

    def run(texts: Texts) -> Outputs:
        rows = []
        with torch.inference_mode():
            for row in texts:
                inputs = tokenizer(*row, truncation=True, max_length=max_length, return_tensors="pt")
                result = model(**inputs.to(model.device))
                has_head = "logits" in result or "start_logits" in result
                rows.append((logits_of(result) if has_head else result[0].mean(1))[0].float().cpu().numpy())
        return np.stack(rows) if rows[0].ndim == 1 else ragged(rows)

    return Original("peft" if hasattr(model, "peft_config") else "transformers", run, model)


def in_sentence_transformers(
    name: str, kind: str, length: Callable[[int], int], device: torch.device, prompts: Collection[str]
) -> Original | None:
    """None if that is not installed. `length` turns the model's own limit into the one to read at.

    A text that begins with one of the `prompts` is given apart from it, since some poolings leave the prompt out.
    """
    if (library := repository.library(SENTENCE_TRANSFORMERS)) is None:
        return None
    options = {"device": str(device), "trust_remote_code": False, "model_kwargs": dict(repository.SAFE_LOADING)}
    model = repository.read(name, "modules", partial(getattr(library, kind), name, **options))
    if hasattr(model[0], "auto_model"):
        model.max_seq_length = length(model.max_seq_length or 2**31)
    quietly = {"batch_size": _BATCH_ROWS, "show_progress_bar": False, "convert_to_tensor": True}

    def scores(texts: Texts) -> Floats:
        logits = model.predict(list(texts), activation_fn=torch.nn.Identity(), **quietly)
        return np.asarray(logits.reshape(len(texts), -1).float().cpu())

    def vectors(texts: Texts) -> Floats:
        known = [*sorted(prompts, key=len, reverse=True), ""]
        split = sorted((next(filter(row[0].startswith, known)), place) for place, row in enumerate(texts))
        parts = [
            model.encode([texts[place][0].removeprefix(prompt) for _, place in group], prompt=prompt, **quietly)
            for prompt, group in groupby(split, lambda each: each[0])
        ]
        return np.asarray(torch.cat(parts).float().cpu())[np.argsort([place for _, place in split])]

    tokenizer = model.tokenizer if isinstance(model.tokenizer, Tokenizer) else backend_of(model.tokenizer)
    return Original(SENTENCE_TRANSFORMERS, scores if kind == "CrossEncoder" else vectors, model, tokenizer)
