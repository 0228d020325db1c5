import pytest
from markdown_it import MarkdownIt

from reco_core.reports import tables
from reco_core.reports.tables import Cell, Table, figure_table

ODD = r"<b>面</b> | *a* _b_ [c](d) `e` ~~f~~ &amp; $g$ \input{h} 5% #1 ^ [bold]:pizza:"
TABLE = Table("Title", ["Model", "Value"], [[Cell(ODD), Cell("1", "±2", best=True)]])


def test_a_markdown_parser_gets_the_text_back():
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(tables.markdown([ODD], [TABLE]))
    inline = [token.children for token in tokens if token.type == "inline"]
    texts = ["".join(part.content for part in parts) for parts in inline]
    assert texts == [ODD, "Title", "Model", "Value", ODD, "1 ±2"]
    assert {part.type for parts in inline[:-1] for part in parts} == {"text"}


def test_latex_gets_no_command_from_the_text():
    row = Table("T", ["a"], [[Cell(r"[x] \input{a_b} 5% & $1 #2 ~^")]])
    lines = tables.latex(["one\n\\two"], [row]).splitlines()
    assert r"% one \textbackslash{}two" in lines
    escaped = r"{[}x{]} \textbackslash{}input\{a\_b\} 5\% \& \$1 \#2 \textasciitilde{}"
    assert escaped + r"\textasciicircum{} \\" in lines


def test_the_terminal_reads_no_markup(capsys):
    tables.show([ODD], [TABLE])
    assert capsys.readouterr().out.count(ODD) == 2


@pytest.mark.parametrize(("p", "star"), [(0.049, "*"), (0.051, "")])
def test_only_a_significant_leader_gets_a_star(p, star):
    figures = {
        "a": {"x": 0.25, "x_p": 0.001},
        "b": {"x": 0.5, "x_p": p, "x_interval": 0.1},
        "c": {},
    }
    table = figure_table("", {"x": "X", "unmeasured": "U"}, figures)
    assert table.header == ["Model", "X"]
    expected = [Cell("0.2500"), Cell(f"0.5000{star}", "±0.1000", best=True), Cell("")]
    assert [row[1] for row in table.rows] == expected
