"""Our ONNX graph against a stock export of the same model, and against a graph of nothing but matrix products."""

from statistics import median

import numpy as np
from onnx import TensorProto, helper

from harness import Store, make_parser, print_table
from stock import export_stock, untrained
from tinysearch.architectures import Architecture, ModelSpec, Precision
from tinysearch.architectures.backbone import PRECISIONS
from tinysearch.graph.builder import build_graph
from tinysearch.graph.costs import cost_terms, multiply_adds
from tinysearch.graph.writer import GraphWriter
from tinysearch.runtime.batches import Tokens
from tinysearch.runtime.session import Runner
from tinysearch.units import format_ms
from tinysearch_latency import Device, Graph, Serving

SHAPES = ("6-768-3072-12-768", "3-768-3072-12-768", "6-384-1536-12-384", "3-384-1536-12-384")
# Widths, and how many products of each.
PEAK_SIZES = ((256, 4), (384, 4), (768, 2), (1536, 1))
TURNS = 5


def peak_graph(precision: Precision, width: int, products: int) -> Graph:
    """Nothing but square matrix products."""
    rng, writer = np.random.default_rng(0), GraphWriter(precision)

    def matrix() -> np.ndarray:
        return rng.standard_normal((width, width), dtype=np.float32) / np.float32(width**0.5)

    value = writer.look_up(matrix(), "input_ids")
    for _ in range(products):
        value = writer.linear(value, matrix(), np.zeros(width, np.float32))
    inputs = [helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "length"])]
    return writer.finish(inputs, [(value, helper.make_tensor_value_info("out", TensorProto.FLOAT, None))], width)


def measure(shape: str) -> dict[str, dict[str, float]]:
    encoder, serving = untrained(Architecture.from_json(shape)), Serving()
    # The multiply-adds that our graph really does for every token, not those of a stock one.
    work = multiply_adds(cost_terms(ModelSpec(), encoder.architecture, "fp32", serving))
    tokens = Tokens([np.arange(1, 20, dtype=np.int32)], np.array([9]))
    results = {}
    with Device(serving) as device:
        stock = export_stock(encoder, PRECISIONS, device)
        for precision in PRECISIONS:
            ours = build_graph(encoder.spec, encoder.architecture, encoder.arrays(), precision)
            if precision == "fp32":
                outputs = [Runner(graph.model).run_all(tokens, 1) for graph in (ours, stock[precision])]
                np.testing.assert_allclose(outputs[0], outputs[1], atol=1e-3)
            # Short turns, so that the machine's drift reaches both alike.
            turns = [device.time(ours, 0.3, reference=stock[precision]) for _ in range(TURNS)]
            # A peak is a best case, so here each side's best run counts, and the best size of product.
            bests = {size: device.time(ours, 1.5, reference=peak_graph(precision, *size)) for size in PEAK_SIZES}
            peak_rate = max(
                products * serving.seq_len * width**2 / min(best.reference_samples)
                for (width, products), best in bests.items()
            )
            results[str(precision)] = {
                "ours": median(each.percentile(50) for each in turns),
                "stock": median(each.reference_ms for each in turns),
                "speedup": median(each.reference_ms / each.percentile(50) for each in turns),
                "of_peak": work / min(min(best.samples) for best in bests.values()) / peak_rate,
            }
    return results


def main() -> None:
    store = Store(make_parser(__doc__, "graph-speed", needs_data=False).parse_args().out)
    rows = [
        (
            shape,
            precision,
            format_ms(ms["stock"]),
            format_ms(ms["ours"]),
            f"{ms['speedup']:.2f}x",
            f"{ms['of_peak']:.0%}",
        )
        for shape in SHAPES
        for precision, ms in store.once(shape, measure, shape).items()
    ]
    print_table(("Shape", "Precision", "Stock", "Ours", "Speed-up", "Of the peak"), rows)


if __name__ == "__main__":
    main()
