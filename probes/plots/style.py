"""One look for every figure, set per axes so that the user's own matplotlib settings stay as they are."""

from collections.abc import Sequence

from matplotlib.artist import Artist
from matplotlib.axes import Axes

from interp.kit import COLOURS

GREY = "#777777"
FAINT = "#DDDDDD"

METRIC_NAMES = {"auroc": "AUROC", "spearman": "Spearman's rho"}
BASELINE_NAMES = {"shuffled": "shuffled labels", "length": "length", "bag_of_words": "bag of words"}

_ZERO_WIDTH_SPACE = "\u200b"
_MOST_IN_A_COLUMN = 16  # of a legend; more would be taller than the figure


def axes(ax: Axes | None, *, x: str, y: str, size: tuple[float, float] = (7, 3.8), title: str = "") -> Axes:
    """`ax`, or new axes of this `size`, labelled and without clutter. A title that `ax` already has stays."""
    if ax is None:
        import matplotlib.pyplot as plt  # importing pyplot picks a display, which a report has no need of

        _, ax = plt.subplots(figsize=size, layout="constrained")
    ax.set_xlabel(x)
    ax.set_ylabel(y)
    ax.spines[["top", "right"]].set_visible(False)
    has_title = ax.get_title("left") or ax.get_title("center") or ax.get_title("right")
    if title and not has_title:
        ax.set_title(title, fontsize="medium")
    return ax


def colour(index: int) -> str:
    """A colour of the palette, which repeats."""
    return COLOURS[index % len(COLOURS)]


def literal(text: object, limit: int = 32) -> str:
    """A user's text as a label: at most `limit` characters, and with no meaning to matplotlib."""
    words = " ".join(str(text).split())
    if len(words) > limit:  # long names often differ only at their end
        head = limit // 2
        tail = limit - head - 1
        words = f"{words[:head]}…{words[len(words) - tail :]}"
    if words.startswith("_"):  # a legend would leave it out
        words = _ZERO_WIDTH_SPACE + words
    return words.replace("$", r"\$")  # or it would be read as mathematics


def legend_beside(ax: Axes, title: str | None = None) -> None:
    """A legend outside the axes, where it can cover no data."""
    handles, _ = ax.get_legend_handles_labels()
    ax.legend(
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        ncols=1 + max(len(handles) - 1, 0) // _MOST_IN_A_COLUMN,
        frameon=False,
        fontsize="small",
        title=title,
        title_fontsize="small",
    )


def shared_legend(panels: Sequence[Axes], *, used: int) -> None:
    """One legend below a grid whose first `used` panels are drawn on. The others are removed."""
    handles_by_label: dict[str, Artist] = {}
    for ax in panels:
        handles, labels = ax.get_legend_handles_labels()
        handles_by_label.update(zip(labels, handles, strict=True))
    panels[0].figure.legend(
        handles_by_label.values(),
        handles_by_label.keys(),
        loc="outside lower center",
        ncols=4,
        frameon=False,
        fontsize="small",
    )
    for ax in panels[used:]:
        ax.remove()
