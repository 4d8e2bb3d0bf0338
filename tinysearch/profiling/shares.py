"""Where a model's time goes, by its device's prices."""

from dataclasses import replace

from tinysearch.architectures import Architecture, Layer, ModelSpec, Precision
from tinysearch.profiling.pricing import Profile

REST = "embeddings, norms and head"


def time_shares(
    profile: Profile, spec: ModelSpec, architecture: Architecture, precision: Precision
) -> dict[str, float]:
    """Each block's share, by what would be saved without it. Empty if the profile cannot price the model."""
    if not architecture.layers:
        return {REST: 1.0}
    if not profile.prices(spec, architecture, precision):
        return {}

    def ms(old: Layer, new: Layer) -> float:
        layers = tuple(new if each is old else each for each in architecture.layers)
        return profile.predictor(precision, architecture.is_evolved).predict(
            profile.terms(spec, replace(architecture, layers=layers), precision)
        )

    whole, shares = ms(*architecture.layers[:1] * 2), {}
    for layer in architecture.layers:
        if layer.mixer:
            # The last mixer cannot go, since another would take its place, so it shrinks to nothing.
            thinnest = replace(layer.mixer, heads=0) if layer is architecture.last_mixing_layer else None
            shares[f"layer {layer.source} mixer"] = 1 - ms(layer, replace(layer, mixer=thinnest)) / whole
        if layer.ffn:
            shares[f"layer {layer.source} FFN"] = 1 - ms(layer, replace(layer, ffn=0)) / whole
    shares[REST] = max(0.0, 1 - sum(shares.values()))
    return {name: share / sum(shares.values()) for name, share in shares.items()}
