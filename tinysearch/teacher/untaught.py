"""A pretrained model that is about to become a teacher."""

from dataclasses import dataclass

from tokenizers import Tokenizer

from tinysearch.model.encoder import Encoder
from tinysearch.problem.records import Rows
from tinysearch.training.accelerator import Accelerator
from tinysearch.training.loop import TrainerConfig


@dataclass(frozen=True)
class Untaught:
    """The model with the rows that it will learn. Teaching changes its `encoder` in place."""

    name: str
    encoder: Encoder
    tokenizer: Tokenizer
    rows: Rows
    accelerator: Accelerator
    config: TrainerConfig
    from_random: bool
