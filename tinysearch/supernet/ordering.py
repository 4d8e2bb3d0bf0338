"""Sort every elastic axis by importance, so that its first units are the ones worth keeping.

Nothing here changes what the full model computes.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from tinysearch.architectures import WORDS, Head, ModelSpec
from tinysearch.model.encoder import Encoder
from tinysearch.model.forward import Forward, Inputs

_RIDGE = 1e-4


@dataclass
class _Moments:
    """Running sums over tokens, for one activation of shape (..., units)."""

    tokens: int = 0
    sums: dict[str, Tensor] = field(default_factory=dict)

    def add(self, **terms: Tensor) -> None:
        for name, term in terms.items():
            self.sums[name] = self.sums.get(name, 0) + term.detach().cpu().double()

    def mean(self, name: str = "value") -> Tensor:
        return self.sums[name] / self.tokens

    def covariance(self) -> Tensor:
        return self.mean("outer") - self.mean()[..., :, None] * self.mean()[..., None, :]


def order_by_importance(
    encoder: Encoder, batches: Iterable[Inputs], *, bf16: bool = False, moves_heads: bool = True
) -> Encoder:
    """The same function, with heads, the units of each head, FFN units and hidden units sorted."""
    with torch.autocast(encoder.weights["head/out"].device.type, torch.bfloat16, enabled=bf16):
        moments = _measure(encoder, batches)
    # The words can be most of a model, and unless they have a width of their own, ordering copies them anyway.
    copied_later = () if encoder.spec.backbone.embedding_width else (WORDS,)
    weights = {name: w.cpu() if name in copied_later else w.cpu().clone() for name, w in encoder.weights.items()}
    for layer in encoder.architecture.layers:
        if layer.mixer and layer.mixer.is_standard:
            block = f"{layer.source}/mixer"
            heads = (
                _descending(moments[f"{block}/context"].sums["effect"])
                if moves_heads
                else torch.arange(layer.mixer.heads)
            )
            _order_attention(weights, block, moments, heads, rotary=bool(encoder.spec.backbone.rotary_bases))
        if layer.ffn:
            _order_ffn(weights, f"{layer.source}/ffn", moments[f"{layer.source}/ffn/units"])
    if encoder.spec.head.dense:
        order = _descending(moments["head/units"].sums["effect"])
        weights |= {
            name: weights[name][order] for name in weights if name.startswith("head/") and name != "head/out_bias"
        }
    _order_hidden(weights, moments, encoder.spec)
    return Encoder(encoder.spec, encoder.architecture, {name: w.contiguous() for name, w in weights.items()})


def _measure(encoder: Encoder, batches: Iterable[Inputs]) -> dict[str, _Moments]:
    """Each unit's statistics, and its first-order effect on the decision if it were held at its mean."""
    moments: dict[str, _Moments] = defaultdict(_Moments)
    # Only activations need gradients; one small leaf at the bottom puts them all in the graph.
    weights = encoder.weights | {"embeddings/norm_bias": encoder.weights["embeddings/norm_bias"].clone()}
    weights["embeddings/norm_bias"].requires_grad_()
    generator = torch.Generator().manual_seed(0)
    for inputs in batches:
        taps: dict[str, Tensor] = {}
        logits = Forward(encoder.spec, weights, taps)(inputs, encoder.architecture)
        watched = [name for name in taps if name.endswith(("/context", "/units", "/hidden"))]
        decision = _decision(encoder.spec.head, logits, inputs["attention_mask"].bool(), generator)
        gradients = torch.autograd.grad(decision.sum(), [taps[name] for name in watched])
        gradient_of = dict(zip(watched, gradients, strict=True))
        for name in [name for name in taps if name.endswith("/qkv")]:
            block = name.removesuffix("/qkv")
            taps[f"{block}/query"], taps[f"{block}/key"], _ = taps.pop(name).unbind(3)
        # Statistics need more digits than bf16 has.
        with torch.autocast(logits.device.type, enabled=False):
            for name, activation in taps.items():
                _record(moments[name], activation.detach(), gradient_of.get(name), inputs["attention_mask"].bool())
    return moments


def _decision(head: Head, outputs: Tensor, mask: Tensor, generator: torch.Generator) -> Tensor:
    """Numbers that move when the model's answers do."""
    if head.output == "span":
        return _margin(outputs.masked_fill(~mask[..., None], -torch.inf).mT)
    if head.output == "embedding" or head.outputs == 1:
        outputs = outputs[mask] if head.gives_states else outputs
        return outputs * torch.randn(outputs.shape, generator=generator).sign().to(outputs.device)
    return _margin(outputs[mask] if head.pooling == "none" else outputs)


def _margin(logits: Tensor) -> Tensor:
    """The lead of the top class. A loss would vanish on the rows that the model has learnt."""
    best, index = logits.max(-1)
    return best - logits.scatter(-1, index[..., None], -torch.inf).logsumexp(-1)


def _record(moments: _Moments, activation: Tensor, gradient: Tensor | None, mask: Tensor) -> None:
    if activation.ndim == 2:
        activation, gradient = activation[:, None], None if gradient is None else gradient[:, None]
    real = mask[:, : activation.shape[1]]
    values, per_head = activation[real].float(), activation.ndim == 4
    moments.tokens += len(values)
    moments.add(value=values.sum(0))
    if per_head:
        moments.add(outer=torch.einsum("ths,htu->hsu", values, values.transpose(0, 1)))
    if gradient is None:
        return
    # Padding has no gradient, so it adds nothing here.
    effect = ((activation.float() - moments.mean().float().to(values.device)) * gradient.float()).sum(1)
    moments.add(effect=(effect.sum(-1) if per_head else effect).abs().sum(0))
    if per_head:
        slopes = gradient[real].float()
        moments.add(gradient_outer=torch.einsum("ths,thu->hsu", slopes, slopes))


def _order_attention(
    weights: dict[str, Tensor], block: str, moments: dict[str, _Moments], order: Tensor, *, rotary: bool
) -> None:
    context = moments[f"{block}/context"]
    covariance = context.covariance()
    qkv, bias, out = (weights[f"{block}/{name}"].double() for name in ("qkv", "qkv_bias", "out"))
    # Attention weights sum to one, so the context's mean can move from the values to the output bias.
    bias[:, 2] -= context.mean()
    weights[f"{block}/out_bias"] += torch.einsum("hs,hsd->d", context.mean(), out).float()
    to_query, to_key = _balance(moments[f"{block}/query"].mean("outer"), moments[f"{block}/key"].covariance())
    if rotary:
        # Each pair of units turns at its own speed, so queries and keys must keep their basis.
        to_query = to_key = torch.eye(to_key.shape[-1], dtype=to_key.dtype).expand_as(to_key)
    to_value, to_out = _balance(covariance, context.mean("gradient_outer"))
    # Values keep their scale, which the learning rate and int8 both count on.
    gain = (_mean_variance(covariance) / _mean_variance(to_value @ covariance @ to_value.mT)).sqrt()
    change = torch.stack([to_query, to_key, to_value * gain], dim=1)
    weights[f"{block}/qkv"] = (change @ qkv).float()[order]
    weights[f"{block}/qkv_bias"] = (change @ bias[..., None]).squeeze(-1).float()[order]
    weights[f"{block}/out"] = (to_out / gain @ out).float()[order]
    if (distances := f"{block}/distance_bias") in weights:
        weights[distances] = weights[distances][order]


def _balance(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """Bases A and B, for each head, with (Ax)·(By) = x·y and the most of that product in the first units.

    `left` and `right` are the second moments of x and y, each (heads, size, size).
    """
    left_root, right_root = _root(left), _root(right)
    u, strength, v_transposed = torch.linalg.svd(left_root.mT @ right_root)
    scale = strength.sqrt()[..., None]
    return scale * u.mT @ left_root.inverse(), scale * v_transposed @ right_root.inverse()


def _root(moment: Tensor) -> Tensor:
    """R with R Rᵀ = `moment`, plus a ridge that keeps it well conditioned on little data."""
    values, vectors = torch.linalg.eigh(moment)
    root: Tensor = vectors * (values.clamp_min(0)[:, None, :] + _RIDGE * _mean_variance(moment)).sqrt()
    return root


def _mean_variance(moment: Tensor) -> Tensor:
    return moment.diagonal(dim1=-2, dim2=-1).mean(-1).clamp_min(1e-12)[:, None, None]


def _order_ffn(weights: dict[str, Tensor], block: str, units: _Moments) -> None:
    mean = units.mean().float()
    weights[f"{block}/centre"] += mean
    weights[f"{block}/out_bias"] += mean @ weights[f"{block}/out"]
    order = _descending(units.sums["effect"])
    for name in weights.keys() & {
        f"{block}/{part}" for part in ("in", "in_bias", "gate", "gate_bias", "centre", "out")
    }:
        weights[name] = weights[name][order]


def _order_hidden(weights: dict[str, Tensor], moments: dict[str, _Moments], spec: ModelSpec) -> None:
    """One order for the whole residual stream, in which every norm has an equal say."""
    apart = ("head/", "embeddings/") if spec.backbone.embedding_width else ("head/",)
    norms = [name for name in moments if name.endswith("/hidden") and not name.startswith(apart)]
    effects = [moments[name].sums["effect"] for name in norms]
    order = _descending(torch.stack([effect / (effect.sum() + 1e-30) for effect in effects]).sum(0))
    for name, weight in weights.items():
        if name == "head/out" and not spec.head.dense:
            weights[name] = weight[order]
        elif name in ("head/in", "embeddings/out", "embeddings/out_bias") or (
            not name.startswith(apart) and _ends_in_hidden(name)
        ):
            # Indexing takes several times as long, which is a second for a multilingual model's words.
            weights[name] = weight.index_select(-1, order)


def _ends_in_hidden(name: str) -> bool:
    return name.endswith(("/out_bias", "/norm_bias")) or not name.endswith(("_bias", "/centre", "/taps", "_map"))


def _descending(scores: Tensor) -> Tensor:
    return scores.argsort(descending=True, stable=True)
