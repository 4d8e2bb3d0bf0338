"""Weights for a subnet in closed form: each block is solved to give what the whole model has at that point.

A block's target is the whole model's sum less the subnet's own stream, so it also mends the drift of those before it,
and stands in for any that were dropped. Every solve is a ridge regression that pulls toward the plain slice, and
that allows for the noise of int8.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from tinysearch.architectures import Architecture, Backbone, Layer
from tinysearch.model.encoder import Encoder, corner
from tinysearch.model.forward import Forward
from tinysearch.model.rounding import rounding_noise
from tinysearch.supernet.calibration import Sample
from tinysearch.training.accelerator import return_freed_memory

# The ridge is this many times the features for each sample, as a share of their mean variance.
_RIDGE, _LEAST_RIDGE = 0.5, 1e-3
# A token's weight is the root of its stake, so that a few cannot decide a fit, and none is ignored.
_LEAST_STAKE = 0.05
# Enough to compare subnets by.
QUICK_BATCHES = 6
# What results call weights that come from here.
REFIT = "refit"


@torch.no_grad()
def refit(whole: Encoder, samples: Sequence[Sample], architecture: Architecture, *, thorough: bool = True) -> Encoder:
    """Solve a subnet's weights.

    Without `thorough`, which takes twice as long, input projections change only where the stream is narrower or the
    layer stands in for another. Such a subnet shares the whole model's words, so it must be copied to be trained.
    """
    if thorough:
        return_freed_memory()
    subnet = whole.extract(architecture, shares_words=not thorough)
    if architecture != whole.architecture:
        _Solver(whole, samples, subnet).solve(maps_inputs=thorough or architecture.hidden < whole.architecture.hidden)
    return subnet


class _Solver:
    """Carries the subnet's stream through its blocks, writing their weights on the way."""

    def __init__(self, whole: Encoder, samples: Sequence[Sample], subnet: Encoder) -> None:
        self._whole, self._samples, self._subnet = whole, samples, subnet
        self._theirs, self._ours = Forward(whole.spec, whole.weights), Forward(subnet.spec, subnet.weights)
        self._blocks = [f"{each.source}/{kind}" for each in whole.architecture.layers for kind in ("mixer", "ffn")]
        # The whole model's block that each of ours is solved to replace.
        self._originals = {block: block for block in self._blocks}
        self._streams = [self._ours.embed(each.inputs) for each in samples]

    def solve(self, *, maps_inputs: bool) -> None:
        ours, shape = self._ours, self._subnet.architecture
        for layer in shape.layers:
            mixer, ffn, units = f"{layer.source}/mixer", f"{layer.source}/ffn", None
            if layer.source >= shape.last_mixing_layer.source and self._stand_in_for_gatherer(layer):
                maps_inputs = True
            if layer.mixer:
                if maps_inputs:
                    self._fit_inputs(mixer, [f"{mixer}/qkv"])
                first_only = ours.spec.head.pooling == "first" and layer is shape.last_mixing_layer
                pairs = zip(self._streams, self._samples, strict=True)
                units = [ours.contexts(layer.mixer, layer.source, s, each.mask, first_only) for s, each in pairs]
                self._streams = [each[:, :1] for each in self._streams] if first_only else self._streams
            self._fit_outputs(mixer, units)
            if layer.ffn and maps_inputs:
                self._fit_inputs(ffn, [f"{ffn}/in", *[f"{ffn}/gate"] * ours.spec.backbone.gated])
            self._fit_outputs(ffn, [ours.units(ffn, each) for each in self._streams] if layer.ffn else None)
        self._fit_head()
        if ours.spec.head.dense and shape.hidden < self._whole.architecture.hidden:
            self._fit_last_matrix()

    def _stand_in_for_gatherer(self, layer: Layer) -> bool:
        """Cut a top layer from the whole model's last, if the head reads the first token. Say whether that was done.

        Lower layers may leave that token nearly the same for every text, and only the last is sure to gather the
        text into it. A head that magnified what little it held before would magnify the noise of int8 too.
        """
        whole, ours = self._whole, self._subnet.weights
        gatherer = whole.architecture.last_mixing_layer
        is_below = whole.spec.head.pooling == "first" and layer.source < gatherer.source
        if not (is_below and _can_be_cut_from(gatherer, layer, whole.spec.backbone)):
            return False
        for kind in ("mixer", "ffn"):
            block, original = f"{layer.source}/{kind}", f"{gatherer.source}/{kind}"
            self._originals[block] = original
            for name in [name for name in ours if name.startswith(block)]:
                ours[name].copy_(corner(whole.weights[name.replace(block, original)], tuple(ours[name].shape)))
        return True

    def _fit_outputs(self, block: str, units: list[Tensor] | None) -> None:
        weights, hidden, original = self._subnet.weights, self._subnet.architecture.hidden, self._originals[block]
        stakes = self._stakes(original)
        wanted = self._real(each.sum(original)[..., :hidden] for each in self._samples) - self._real(self._streams)
        if units is None:
            weights[f"{block}/out_bias"] = stakes @ wanted
        else:
            sliced = weights[f"{block}/out"]
            matrix, weights[f"{block}/out_bias"] = regress(self._real(units), wanted, stakes, sliced.flatten(0, -2))
            weights[f"{block}/out"] = matrix.view(sliced.shape)
        each_batch = zip(self._streams, units or itertools.repeat(None), strict=False)
        self._streams = [self._ours.add(block, stream, each) for stream, each in each_batch]

    def _fit_inputs(self, block: str, names: Sequence[str]) -> None:
        """Fold the best linear guess of the whole model's stream into the projections that read ours."""
        weights, original = self._subnet.weights, self._originals[block]
        matrix, shift = self._guess(block, self._blocks.index(original) - 1)
        for name in names:
            theirs = self._whole.weights[name.replace(block, original)]
            wide = corner(theirs, (*weights[name].shape[:-1], matrix.shape[1]))
            weights[name], weights[f"{name}_bias"] = wide @ matrix.T, weights[f"{name}_bias"] + wide @ shift

    def _fit_head(self) -> None:
        """Pooling by the first token or the mean is linear, so the guess passes through it."""
        weights, head = self._subnet.weights, self._subnet.spec.head
        if head.pooling == "max":
            return
        matrix, shift = self._guess("final", len(self._blocks) - 1)
        if head.dense:
            wide = self._whole.weights["head/in"][: len(matrix)]
            weights["head/in"], weights["head/in_bias"] = wide @ matrix.T, weights["head/in_bias"] + wide @ shift
        else:
            wide = self._whole.weights["head/out"]
            weights["head/out"], weights["head/out_bias"] = matrix @ wide, weights["head/out_bias"] + shift @ wide

    def _fit_last_matrix(self) -> None:
        """A head's own layer is as wide as the stream, so it has lost units too."""

        def units(forward: Forward, streams: Iterable[Tensor]) -> Tensor:
            taps, parts = cast(dict[str, Tensor], {}), []
            for stream, sample in zip(streams, self._samples, strict=True):
                replace(forward, taps=taps).conclude(forward.read("final", stream), sample.mask)
                parts.append(taps["head/units"])
            return self._real(parts) if forward.spec.head.pooling == "none" else torch.cat(parts)

        theirs, weights, last = self._whole.weights, self._subnet.weights, self._blocks[-1]
        streams = (self._theirs.after(last, each.sum(last).float()) for each in self._samples)
        wanted = units(self._theirs, streams) @ theirs["head/out"] + theirs["head/out_bias"]
        stakes = wanted.new_full((len(wanted),), 1 / len(wanted))
        solved = regress(units(self._ours, self._streams), wanted, stakes, weights["head/out"])
        weights["head/out"], weights["head/out_bias"] = solved

    def _guess(self, reader: str, before: int) -> tuple[Tensor, Tensor]:
        """From our stream to the whole model's after its block number `before`, both as the `reader` sees them."""
        theirs, block = self._theirs, self._blocks[max(before, 0)]
        streams = (
            theirs.after(block, each.sum(block).float()) if before >= 0 else theirs.embed(each.inputs)
            for each in self._samples
        )
        wanted = self._real(theirs.read(self._originals.get(reader, reader), each) for each in streams)
        given = self._real([self._ours.read(reader, each) for each in self._streams])
        # The embeddings have no stakes of their own.
        stakes = self._stakes(block) if before >= 0 else given.new_full((len(given),), 1 / len(given))
        return regress(given, wanted, stakes, torch.eye(given.shape[1], wanted.shape[1], device=given.device))

    def _stakes(self, block: str) -> Tensor:
        stakes = self._real([each.stakes[block] for each in self._samples])
        shares = (stakes / stakes.mean().clamp_min(1e-30) + _LEAST_STAKE).sqrt()
        return shares / shares.sum()

    def _real(self, batches: Iterable[Tensor]) -> Tensor:
        """The tokens that are no padding, and that the subnet's stream still holds."""
        length = (stream.shape[1] for stream in self._streams)
        each = zip(batches, self._samples, length, strict=True)
        return torch.cat([batch[:, :count][sample.mask[:, :count]] for batch, sample, count in each]).float()


def _can_be_cut_from(other: Layer, layer: Layer, backbone: Backbone) -> bool:
    """Whether the other layer is at least as large, and treats positions in the same way."""
    ours, theirs = ((each.mixer.heads, each.mixer.head_size) if each.mixer else (0, 0) for each in (layer, other))
    ways = {(backbone.window(each.source), backbone.rotary_base(each.source)) for each in (layer, other)}
    return layer.ffn <= other.ffn and ours[0] <= theirs[0] and ours[1] <= theirs[1] and len(ways) == 1


def regress(given: Tensor, wanted: Tensor, stakes: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
    """The matrix and bias of least weighted squared error. It overwrites `given`, which may be large."""
    noise = float(stakes @ rounding_noise(given).square())
    mean, wanted_mean, roots = stakes @ given, stakes @ wanted, stakes.sqrt()[:, None]
    given = given.sub_(mean).mul_(roots)
    moments, cross = (given.T @ given).cpu().double(), (given.T @ (wanted - wanted_mean).mul_(roots)).cpu().double()
    variance = moments.diagonal().mean().clamp_min(1e-12)
    ridge = max(_RIDGE * len(prior) / len(given), _LEAST_RIDGE) * variance + noise
    moments.diagonal().add_(ridge)
    matrix = torch.linalg.solve(moments, cross + ridge * prior.cpu()).float().to(given.device).contiguous()
    return matrix, wanted_mean - mean @ matrix
