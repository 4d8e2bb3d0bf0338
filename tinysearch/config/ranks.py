"""Whether this process is one of several that torchrun started."""

import os


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", "1")) if {"RANK", "MASTER_ADDR"} <= os.environ.keys() else 1


def own_rank() -> int:
    return int(os.environ["RANK"]) if world_size() > 1 else 0
