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
from tinysearch.tokenization.frequency import FEWEST_ROWS

# The same units are large in every text, so a few rows show which they are.
_TOKENS = 256


def smoothed_arrays(encoder: Encoder, tokens: Tokens) -> dict[str, Floats]:
    """Give the weights for an int8 graph, with divisors for each large FFN that suit the leading rows."""
    arrays, shape = encoder.arrays(), encoder.architecture
    if not (sources := [layer.source for layer in shape.layers if is_smoothed(shape.hidden, layer.ffn)]):
        return arrays
    peaks, taps = dict[str, Tensor](), dict[str, Tensor]()
    forward = Forward(encoder.spec, encoder.weights, taps)
    with torch.inference_mode():
        # The taps of a padded batch could take gigabytes, so the rows run singly.
        for row in tokens.leading(_TOKENS, FEWEST_ROWS).tolist():
            forward({name: torch.from_numpy(ids).to(encoder.device) for name, ids in tokens.alone(row).items()}, shape)
            for mixer, ffn in ((f"{each}/mixer", f"{each}/ffn") for each in sources):
                stream = forward.read(ffn, forward.after(mixer, taps[f"{mixer}/sum"]))
                units = taps[f"{ffn}/units"] + encoder.weights[f"{ffn}/centre"]
                for name, values in (f"{ffn}/in_divisors", stream), (f"{ffn}/out_divisors", units):
                    peaks[name] = (highest := values[0].abs().amax(0)).maximum(peaks.get(name, highest))
    return arrays | {name: _divisors(each) for name, each in peaks.items()}


def _divisors(peaks: Tensor) -> Floats:
    """Give the root of each unit's excess, which its matrix takes over. A power of two moves without rounding."""
    # The median is near 0 where most units are never active.
    excess = (peaks / peaks.median().clamp_min(peaks.mean() / 2 + 1e-9)).clamp_min(1)
    return (excess.log2() / 2).round().exp2().cpu().numpy()
