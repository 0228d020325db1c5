"""One table of text, for the terminal, Markdown and LaTeX. Each keeps its text as text."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import rich.box
import rich.console
import rich.table
import rich.text


class Cell(NamedTuple):
    text: str
    detail: str = ""
    """Follows the text, smaller where the format allows."""
    best: bool = False


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""


def figure_table(
    title: str,
    columns: Mapping[str, str],
    figures: Mapping[str, Mapping[str, float]],
    note: str = "",
) -> Table:
    """A row for each model, and a column for each key (with its heading) that any of them has.

    A column's highest figure is marked, with a star if its `<key>_p` is under 0.05.
    """
    keys = [key for key in columns if any(key in one for one in figures.values())]
    best = {key: max(one[key] for one in figures.values() if key in one) for key in keys}

    def cell(one: Mapping[str, float], key: str) -> Cell:
        if key not in one:
            return Cell("")
        leads = one[key] == best[key] and len(figures) > 1
        star = "*" * (leads and one.get(f"{key}_p", 1) < 0.05)
        interval = one.get(f"{key}_interval")
        return Cell(f"{one[key]:.4f}{star}", "" if interval is None else f"±{interval:.4f}", leads)

    rows = [[Cell(name), *(cell(one, key) for key in keys)] for name, one in figures.items()]
    return Table(title, ["Model", *(columns[key] for key in keys)], rows, note)


def show(sentences: Sequence[str], tables: Sequence[Table]) -> None:
    """On standard output. A narrow window folds cells rather than cutting them."""
    console = rich.console.Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 240
    for sentence in sentences:
        console.print(sentence, soft_wrap=True)
    for table in tables:
        drawn = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for heading in table.header:
            drawn.add_column(heading, overflow="fold")
        for row in table.rows:
            drawn.add_row(*map(_terminal_cell, row))
        console.print(f"\n{table.title}", style="bold")
        console.print(drawn)
        if table.note:
            console.print(table.note, style="dim", soft_wrap=True)


def markdown(sentences: Sequence[str], tables: Sequence[Table]) -> str:
    blocks = [_markdown_text(" ".join(sentences))]
    for table in tables:
        lines = [[_markdown_text(heading) for heading in table.header], ["---"] * len(table.header)]
        lines += [[_markdown_cell(cell) for cell in row] for row in table.rows]
        grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        blocks += [f"### {_markdown_text(table.title)}", grid, _markdown_text(table.note)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def latex(sentences: Sequence[str], tables: Sequence[Table]) -> str:
    """A `table` for each, to `\\input` in a document that uses booktabs."""
    lines = [f"% {_latex_text(line)}" for line in ("Needs the booktabs package.", *sentences)]
    for table in tables:
        caption = _latex_text(f"{table.title}. {table.note}".strip())
        lines += [
            "",
            r"\begin{table}[ht]",
            r"\centering\small",
            rf"\caption{{{caption}}}",
            rf"\begin{{tabular}}{{{'l' * len(table.header)}}}",
            r"\toprule",
            " & ".join(map(_latex_text, table.header)) + r" \\",
            r"\midrule",
            *(" & ".join(map(_latex_cell, row)) + r" \\" for row in table.rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def _terminal_cell(cell: Cell) -> rich.text.Text:
    detail = cell.detail and " " + cell.detail.replace("±", "+-")
    return rich.text.Text.assemble((cell.text, "bold" * cell.best), (detail, "dim"))


def _markdown_cell(cell: Cell) -> str:
    text = _markdown_text(cell.text)
    return f"{f'**{text}**' if cell.best else text} {_markdown_text(cell.detail)}".strip()


def _markdown_text(text: str) -> str:
    """An underscore inside a word starts no emphasis, so model names stay readable."""
    special = r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+]"
    return re.sub(special, r"\\\g<0>", " ".join(text.split()))


def _latex_cell(cell: Cell) -> str:
    text = rf"\textbf{{{_latex_text(cell.text)}}}" if cell.best else _latex_text(cell.text)
    return text + (cell.detail and rf" {{\scriptsize {_latex_text(cell.detail)}}}")


_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # After \\ they would be its options.
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)


def _latex_text(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX)
