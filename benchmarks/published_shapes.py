"""AutoTinyBERT's eight shapes: their parameters, and their speed-up over BERT-base as ONNX beside the paper's."""

from harness import Store, make_parser, print_table
from tinysearch.architectures import NO_HEAD, Backbone, ModelSpec
from tinysearch.architectures.backbone import PRECISIONS
from tinysearch.architectures.notation import read_architecture
from tinysearch.architectures.weights import count_parameters
from tinysearch.graph.builder import build_probe
from tinysearch.study.unscored import BERT_BASE
from tinysearch_latency import Device, Serving

# From the authors' README: PyTorch on their CPU.
PAPER = {"s1": 7.2, "s2": 15.7, "s3": 20.2, "s4": 27.2, "kd-s1": 4.6, "kd-s2": 9.0, "kd-s3": 10.7, "kd-s4": 17.0}
# Every token passes through every layer, as in the paper.
SPEC = ModelSpec(head=NO_HEAD)


def main() -> None:
    store, rows = Store(make_parser(__doc__, "published-shapes", needs_data=False).parse_args().out), []
    with Device(Serving()) as device:
        base = build_probe(SPEC, BERT_BASE, "fp32")

        def speedups(name: str) -> list[float]:
            graphs = (build_probe(SPEC, read_architecture(name), precision) for precision in PRECISIONS)
            timings = (device.time(graph, 0.5, min_runs=2, reference=base) for graph in graphs)
            return [each.reference_ms / each.percentile(50) for each in timings]

        for name, theirs in PAPER.items():
            shape, ours = read_architecture(name), store.once(name, speedups, name)
            rows.append(
                (name, shape, f"{count_parameters(Backbone(), shape):,}", *(f"{each:.1f}x" for each in (theirs, *ours)))
            )
    print_table(("Preset", "Shape", "Parameters", "The paper's", "fp32", "int8"), rows)


if __name__ == "__main__":
    main()
