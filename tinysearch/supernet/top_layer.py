"""Under distillation, a subnet of any depth ends in the whole model's last layer, whose attention it has to match.

Shapes are still written as the first layers, as AutoTinyBERT writes them.
"""

import re
from collections.abc import Callable
from dataclasses import replace

from tinysearch.architectures import Architecture
from tinysearch.model.encoder import Encoder
from tinysearch.supernet.records import Student


def _as_cut(student: Student, architecture: Architecture) -> Architecture:
    """The shape with the source layers that its weights come from."""
    if not (student.ends_in_last_layer and architecture.layers):
        return architecture
    *lower, top = architecture.layers
    return replace(architecture, layers=(*lower, replace(top, source=student.shape.architecture.layers[-1].source)))


def cut_by(cut: Callable[[Architecture], Encoder], student: Student, architecture: Architecture) -> Encoder:
    """The subnet that `cut` makes from those layers, under the shape's own names."""
    subnet = cut(source := _as_cut(student, architecture))
    if source == architecture:
        return subnet
    theirs, ours = (f"{each.layers[-1].source}/" for each in (source, architecture))
    return Encoder(subnet.spec, architecture, {re.sub(f"^{theirs}", ours, k): v for k, v in subnet.weights.items()})


def sliced(whole: Encoder, student: Student, architecture: Architecture) -> Encoder:
    """A subnet by itself, from weights of the student's shape."""
    return cut_by(lambda shape: whole.holding(shape).extract(shape), student, architecture)
