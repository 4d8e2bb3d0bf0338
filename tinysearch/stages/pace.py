"""The settings that every trainer takes."""

from typing import TypedDict

from tinysearch.config.settings import Settings
from tinysearch.training.accelerator import Accelerator


class Pace(TypedDict):
    accelerator: Accelerator
    token_budget: int
    seed: int
    chunks: int
    draws: int
    checkpoint_seconds: float


def pace(settings: Settings, accelerator: Accelerator) -> Pace:
    return Pace(
        accelerator=accelerator,
        token_budget=settings.token_budget or accelerator.token_budget,
        seed=settings.seed,
        chunks=settings.chunk_count,
        draws=settings.draws,
        checkpoint_seconds=settings.checkpoint_every,
    )
