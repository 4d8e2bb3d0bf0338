"""Divisors that even out an FFN's activations before int8 rounds them, after SmoothQuant (Xiao et al. 2023).

One scale serves all of a matrix's inputs, and in BERT-base a few are up to a hundred times as large as the rest.
"""

import torch
from torch import Tensor

from tinysearch.graph.builder import is_smoothed
from tinysearch.model.encoder import Encoder
from tinysearch.model.forward import Forward
from tinysearch.tasks import Floats
from tinysearch.tokenization import Tokens

# The same units are large in every text, so a few rows show which they are.
_TOKENS = 512


def smoothed_arrays(encoder: Encoder, tokens: Tokens) -> dict[str, Floats]:
    """Give the weights for an int8 graph, with divisors for each large FFN that suit the leading rows."""
    arrays, shape = encoder.arrays(), encoder.architecture
    if not (sources := [layer.source for layer in shape.layers if is_smoothed(shape.hidden, layer.ffn)]):
        return arrays
    batch, taps = tokens.batch(tokens.leading(_TOKENS)), dict[str, Tensor]()
    inputs = {name: torch.from_numpy(ids).to(encoder.device) for name, ids in batch.inputs.items()}
    forward = Forward(encoder.spec, encoder.weights, taps)

    def divisors(values: Tensor) -> Floats:
        """The matrix takes over half of each unit's excess. Powers of two move it without rounding."""
        peaks = values[inputs["attention_mask"][:, : values.shape[1]].bool()].abs().amax(0)
        excess = (peaks / peaks.median().clamp_min(peaks.mean() / 2 + 1e-9)).clamp_min(1)
        return (excess.log2() / 2).round().exp2().cpu().numpy()

    with torch.inference_mode():
        forward(inputs, shape)
        for mixer, ffn in ((f"{each}/mixer", f"{each}/ffn") for each in sources):
            arrays[f"{ffn}/in_divisors"] = divisors(forward.read(ffn, forward.after(mixer, taps[f"{mixer}/sum"])))
            arrays[f"{ffn}/out_divisors"] = divisors(taps[f"{ffn}/units"] + encoder.weights[f"{ffn}/centre"])
    return arrays
