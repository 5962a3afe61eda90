"""Draws the objective, its lower bound, and the band between them, for both displays."""

from typing import Any

from .._utils.typing import Array


def import_pyplot(class_name: str) -> Any:
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            f"{class_name} needs matplotlib, which comes with skcertclust's 'plot' extra. Run "
            '`pip install ".[plot]"` in the checkout, or `pip install matplotlib`.'
        ) from error
    return plt


def get_axes(class_name: str, ax: Any) -> Any:
    """The given axes, or those of a new figure."""
    return import_pyplot(class_name).subplots(layout="constrained")[1] if ax is None else ax


def get_axes_pair(class_name: str, ax: Any, second_ax: Any) -> tuple[Any, Any]:
    """Two panels of a new figure, or the given axes. A missing second one is a twin of ``ax``."""
    if ax is None and second_ax is None:
        subplots = import_pyplot(class_name).subplots
        ax, second_ax = subplots(2, sharex=True, figsize=(6.4, 6.0), layout="constrained")[1]
        ax.xaxis.label.set_visible(False)
    ax = get_axes(class_name, ax)
    return ax, ax.twinx() if second_ax is None else second_ax


def add_legend(ax: Any, second_ax: Any) -> None:
    """A legend for ``second_ax``, above it and clear of its curves. Twin axes share one below."""
    if second_ax.get_position().bounds != ax.get_position().bounds:
        second_ax.legend(
            loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderpad=0
        )
        return
    handles = [*ax.get_legend_handles_labels()[0], *second_ax.get_legend_handles_labels()[0]]
    ax.legend(handles=handles, loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=3)


def draw_band(
    ax: Any, x: Array, objective: Array, bound: Array, step: str | None, style: dict[str, Any]
) -> tuple[Any, Any, Any]:
    """Draw and return the line of the cost, that of the bound, and the band."""
    style = {"drawstyle": f"steps-{step}" if step else "default", **style}
    (upper,) = ax.plot(x, objective, **{"label": "best clustering found", **style})
    style = {name: value for name, value in style.items() if name not in ("label", "ls")}
    (lower,) = ax.plot(x, bound, **{**style, "label": "proven lower bound", "linestyle": "--"})
    band = ax.fill_between(
        x,
        bound,
        objective,
        step=step,
        color=upper.get_color(),
        alpha=0.2,
        linewidth=0,
        label="where the optimum lies",
    )
    ax.legend()
    return upper, lower, band
