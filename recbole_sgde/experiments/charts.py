"""The report's charts, as Plotly's data and layout."""

import html
from itertools import cycle
from typing import Any

from .comparison import Comparison

Trace = dict[str, Any]


def charts(comparison: Comparison) -> list[dict[str, Any]]:
    """Return the report's charts."""
    from plotly.colors import qualitative

    palette = cycle(qualitative.D3 + qualitative.Dark2)
    colours = dict(zip(comparison.finished, palette, strict=False))
    rows = [row for row in comparison.table.to_dict("records") if row["model"] in colours]
    metric, groups = comparison.metric, comparison.by_activity

    def trace(model: str, x: Any, y: Any, **style: Any) -> Trace:
        # Plotly reads tags in names, and %{...} in its templates.
        return {
            "name": html.escape(model),
            "x": list(x),
            "y": list(y),
            "marker": {"color": colours[model], "size": 10},
            **style,
        }

    against_time = [
        trace(row["model"], [row["seconds"]], [row[metric]], mode="markers") for row in rows
    ]
    by_activity = [trace(str(name), groups.index, groups[name], type="bar") for name in groups]
    coverage = [
        trace(row["model"], [html.escape(row["model"])], [row["coverage"]], type="bar")
        for row in rows
    ]
    curves = [
        trace(name, *zip(*runs[0]["curve"], strict=True), mode="lines")
        for name, runs in comparison.finished.items()
        if len(runs[0]["curve"]) > 1
    ]
    spectra = [
        {
            "name": f"alpha {alpha}",
            "x": list(range(1, len(values) + 1)),
            "y": values,
            "mode": "lines",
        }
        for alpha, values in comparison.spectrum.items()
    ]
    return [
        _chart("Accuracy against time", against_time, "seconds to fit and test", metric, "log"),
        _chart(
            "Accuracy by user activity",
            by_activity,
            "training rows of the user",
            metric,
            "category",
        ),
        _chart("Catalogue coverage", coverage, "", "share of items recommended", "category"),
        _chart("Learning curves, first seed", curves, "epoch", f"validation {metric}", "log"),
        _chart("Spectrum of the training graph", spectra, "component", "singular value", "linear"),
    ]


def _chart(title: str, data: list[Trace], x: str, y: str, x_scale: str) -> dict[str, Any]:
    layout = {
        "xaxis": {
            "title": {"text": x},
            "type": x_scale,
            "automargin": True,
            **({"dtick": "D2", "minorloglabels": "complete"} if x_scale == "log" else {}),
        },
        "yaxis": {"title": {"text": y}, "automargin": True},
        "margin": {"t": 10, "r": 10, "b": 50, "l": 60},
        "height": 320,
        "showlegend": bool(x),
    }
    return {"title": title, "data": data, "layout": layout}
