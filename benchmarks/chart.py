"""The chart of docs/performance.md."""

from __future__ import annotations

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmarks.report import Result, duration

_PANELS = {"steps": "A step", "effects": "An effect (for a peer, a flushed step)", "agent": "A turn of an agent"}
_KIT, _PEER, _RAW = "#1565c0", "#d9822b", "#8a929a"


def draw(results: dict[str, Result], path: Path) -> None:
    panels: dict[str, dict[str, float]] = {}
    for name, title in _PANELS.items():
        costs = panels[title] = {}
        for row in results[name]["rows"]:
            if "each" in row and not row["variant"]:
                costs.setdefault(row["system"], row["each"])
    every = [cost for costs in panels.values() for cost in costs.values()]
    left = min(every) / 2
    figure = Figure(figsize=(8.5, 1.6 + 0.24 * len(every)), layout="constrained")
    axes = figure.subplots(len(panels), sharex=True, height_ratios=[len(costs) for costs in panels.values()])
    for axis, (title, costs) in zip(axes, panels.items(), strict=True):
        # Dots, since on a logarithmic scale the length of a bar means nothing.
        for place, label in enumerate(labels := sorted(costs, key=costs.__getitem__)):
            colour = _KIT if label.startswith("durable") else _RAW if label.startswith("raw") else _PEER
            axis.plot([left, costs[label]], [place, place], color="#e3e6e9", linewidth=1, zorder=1)
            axis.scatter(costs[label], place, color=colour, s=45, zorder=2)
            axis.annotate(duration(costs[label]), (costs[label], place), (7, -3), textcoords="offset points", size=9)
        axis.set(xscale="log", xlim=(left, max(every) * 5), ylim=(len(labels) - 0.4, -0.6))
        axis.set_yticks(range(len(labels)), labels, size=9)
        for text in axis.get_yticklabels():
            if text.get_text().startswith("durable"):
                text.set(color=_KIT, weight="bold")
        axis.set_title(title, loc="left", size=11, weight="bold")
        axis.tick_params(which="both", length=0)
        axis.spines[:].set_visible(False)
        axis.grid(axis="x", color="#f0f2f4")
        axis.set_axisbelow(True)
    axes[-1].xaxis.set_major_formatter(EngFormatter("s"))
    axes[-1].set_xlabel("Time for each, on a logarithmic scale. Left is faster.")
    figure.savefig(path, dpi=150, facecolor="white")
