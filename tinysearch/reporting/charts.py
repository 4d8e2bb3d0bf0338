"""The report's charts, as SVG images that a page can hold. No text of the user's goes into one."""

import base64
import io
from collections.abc import Mapping, Sequence
from itertools import cycle

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from tinysearch.architectures import Architecture, Mixer
from tinysearch.architectures.mixers import MIXERS
from tinysearch.results import ExportResult, SearchResult
from tinysearch.tasks.confidence import Band
from tinysearch.training.history import History

_OURS, _MUTED, _LIMIT, _FFN = "#0b6bcb", "#8a94a0", "#c2410c", "#e0a030"
_COLOURS = dict(zip((kind.name for kind in MIXERS), cycle((_OURS, "#7c3aed", "#0d9488", "#be185d", "#4d7c0f"))))


def calibration(bands: Sequence[Band]) -> str:
    """A dot's area grows with its answers, so that a few stray ones do not catch the eye."""
    axes, most = _axes("how sure it says it is", "how often it is right"), max(each.count for each in bands)
    axes.plot((0, 1), (0, 1), color=_MUTED, linewidth=1, label="as often as it says")
    sizes = [12 + 260 * each.count / most for each in bands]
    axes.scatter([each.confidence for each in bands], [each.right for each in bands], sizes, color=_OURS, zorder=3)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:.0%}")
    return _image(axes)


def front(exports: Sequence[ExportResult], searches: Sequence[SearchResult]) -> str:
    """Before there is an export, the search's winners stand in."""
    winners, rows = exports or searches, "test rows" if exports else "validation rows"
    axes, teacher_ms = _axes("latency in ms", winners[0].metric or "score"), exports[0].teacher_ms if exports else None
    for search in (each for each in searches if each.metric == winners[0].metric and each.front):
        # Where a budget is for whole requests, every point counts the rest of one.
        request = search.devices[0].request
        points = [
            (request.ms(each.predicted_ms) if request else each.predicted_ms, each.score) for each in search.front
        ]
        axes.plot(*zip(*points, strict=True), "o-", color=_MUTED, markersize=4, label="front: validation rows")
    for each in winners:
        if each.budget_ms:
            axes.axvline(each.budget_ms, color=_LIMIT, linestyle="--", label="budget")
        if (ms := each.request_ms or each.measured_ms or each.predicted_ms) and each.score is not None:
            axes.plot(ms, each.score, "*", color=_OURS, markersize=16, label=f"winner: {rows}")
    if (teacher_score := winners[0].teacher_score) is not None:
        if teacher_ms:
            request = winners[0].devices[0].request
            teacher_ms = request.runs * teacher_ms + request.outside_ms if request else teacher_ms
            axes.plot(teacher_ms, teacher_score, "ks", label=f"teacher: {rows}")
        else:
            axes.axhline(teacher_score, color="k", linestyle=":", label=f"teacher: {rows}")
    _logarithmic(axes, "x")
    return _image(axes)


def layers(winner: Architecture, source: Architecture, source_name: str) -> str:
    figure = Figure(figsize=(9, 1.6 + 0.36 * (source.layers[-1].source + 1)), layout="constrained")
    longest = max(each.ffn + (each.mixer.width if each.mixer else 0) for each in (*winner.layers, *source.layers))
    pair = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, name, shape in zip(pair, ("winner", source_name), (winner, source), strict=True):
        for layer in shape.layers:
            width = layer.mixer.width if layer.mixer else 0
            if layer.mixer:
                axes.barh(layer.source, width, color=_COLOURS[layer.mixer.name], label=layer.mixer.name)
            axes.barh(layer.source, layer.ffn, left=width, color=_FFN, label="FFN")
            sizes = f"{Mixer.__str__(layer.mixer) if layer.mixer else 'no mixer'}, {layer.ffn or 'no FFN'}"
            axes.text(width + layer.ffn, layer.source, f" {sizes}", va="center", fontsize=8)
        axes.set(title=f"{name}, {shape.hidden} wide", xlabel="units", xlim=(0, 1.3 * longest))
        axes.spines[["top", "right"]].set_visible(False)
    pair[0].set(ylabel="layer", yticks=sorted({each.source for each in (*winner.layers, *source.layers)}))
    named = dict(zip(*reversed(pair[0 if winner.layers else 1].get_legend_handles_labels()), strict=True))
    figure.legend(named.values(), named.keys(), loc="outside lower center", ncols=4, frameon=False)
    return _encoded(figure)


def prediction(probes: Sequence[tuple[float, float]], chosen: Sequence[tuple[float, float]]) -> str:
    """Points are predicted and measured milliseconds."""
    axes = _axes("predicted ms", "measured ms")
    every = [ms for point in (*probes, *chosen) for ms in point]
    axes.plot(*[[min(every), max(every)]] * 2, color=_MUTED, linewidth=1, label="exact")
    if probes:
        axes.plot(*zip(*probes, strict=True), "k.", markersize=4, label="probes, to which it is fitted")
    if chosen:
        axes.plot(*zip(*chosen, strict=True), "*", markersize=12, label="finalists and winner")
    _logarithmic(axes, "x")
    _logarithmic(axes, "y")
    return _image(axes)


def time_spent(shares: Mapping[str, float], total_ms: float) -> str:
    axes = _axes("ms", "", height=max(3.4, 0.8 + 0.2 * len(shares)))
    colours = [_OURS if "mixer" in name else _FFN if "FFN" in name else _MUTED for name in shares]
    bars = axes.barh(list(shares), [share * total_ms for share in shares.values()], color=colours)
    axes.bar_label(bars, [f" {share:.0%}" for share in shares.values()], fontsize=8)
    axes.tick_params(axis="y", labelsize=8)
    axes.grid(visible=False, axis="y")
    axes.margins(x=0.12)
    return _image(axes)


def curves(histories: Mapping[str, History], metric: str) -> str:
    axes = _axes("step", f"validation {metric}")
    for name, history in histories.items():
        (line,) = axes.plot(
            [each.step for each in history.checks], [each.score for each in history.checks], ".-", label=name
        )
        axes.plot(
            history.best.step, history.best.score, "o", color=line.get_color(), markerfacecolor="none", markersize=10
        )
    return _image(axes)


def _axes(across: str, up: str, height: float = 3.4) -> Axes:
    axes = Figure(figsize=(5, height), layout="constrained").add_subplot(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.set_axisbelow(True)
    return axes


def _logarithmic(axes: Axes, name: str) -> None:
    axes.set(**{f"{name}scale": "log"})
    axis = axes.xaxis if name == "x" else axes.yaxis
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def _image(axes: Axes) -> str:
    if named := dict(zip(*reversed(axes.get_legend_handles_labels()), strict=True)):
        axes.legend(named.values(), named.keys(), fontsize=8, frameon=False)
    assert isinstance(axes.figure, Figure)
    return _encoded(axes.figure)


def _encoded(figure: Figure) -> str:
    figure.savefig(drawn := io.BytesIO(), format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(drawn.getvalue()).decode()
