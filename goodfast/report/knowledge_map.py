"""The heat map of one student's knowledge that papers print."""

import pandas as pd
from matplotlib.figure import Figure

from goodfast.errors import ArgumentError
from goodfast.report.style import INK, literal, panels


def plot_knowledge(table: pd.DataFrame) -> Figure:
    """A figure of `Student.knowledge_over_time`, or of some of its rows and columns.

    A dot marks the concepts of each answer. It is filled if the answer was right.
    """
    if table.empty:
        raise ArgumentError("There is nothing to draw: the table has no concept.")
    steps, concepts = table.shape
    figure, (ax,) = panels(size=(min(3.5 + 0.25 * steps, 14), min(1.2 + 0.35 * concepts, 40)))
    cells = ax.pcolormesh(table.index, range(concepts), table.T, cmap="RdYlBu", vmin=0, vmax=1)
    figure.colorbar(cells, label="Predicted chance", aspect=10)
    answers, row_of = table.attrs.get("answers", []), {name: row for row, name in enumerate(table.columns)}
    for mark, colour in enumerate(["white", INK]):
        dots = [
            (number, row_of[name])
            for number, (names, correct) in enumerate(answers, 1)
            for name in names
            if correct == mark and name in row_of and number in table.index
        ]
        ax.scatter([x for x, _ in dots], [y for _, y in dots], min(1500 / steps, 30), colour, edgecolors=INK)
    names, text_options = literal(table.columns)
    ax.set_yticks(range(concepts), names, **text_options)
    ax.set(xlabel="Answers given (filled: right, hollow: wrong)", ylim=(concepts - 0.5, -0.5))
    ax.locator_params("x", integer=True)
    ax.grid(False)
    return figure
