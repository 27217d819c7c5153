"""Tables in Markdown and LaTeX, in which users' names stay text."""

import re

from goodfast.terminal import printable

_LATEX = {
    **{character: "\\" + character for character in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    # At the start of a row, these would be read as arguments of the line break before it.
    "[": "{[}",
    "*": "{*}",
}
# pdfLaTeX stops at these characters, and a model is often named after a setting such as λ.
_GREEK_NAMES = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi"
_GREEK_NAMES += (
    " pi rho sigma tau upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_COMMANDS = dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", _GREEK_NAMES.split(), strict=True))
_COMMANDS |= {"±": "pm", "≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx", "∞": "infty"}
_SYMBOLS = str.maketrans(
    {character: rf"$\{command}$" for character, command in _COMMANDS.items()}
    | {"\N{MINUS SIGN}": "$-$", "↑": r"$^\uparrow$", "↓": r"$^\downarrow$"}
)


def _one_line(name: str) -> str:
    return printable(" ".join(name.split()))


def markdown_text(name: str) -> str:
    """A name that Markdown shows as it is: no markup, link, tag or formula, and on one line."""
    markup = r"[\\`*\[\]|~$#!@]|:(?! )|(?i:(?<=www))\.|(?<![^\W_])_|_(?![^\W_])"
    escaped = re.sub(markup, lambda found: "\\" + found[0], _one_line(name))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def latex_text(name: str) -> str:
    """A name that LaTeX shows as it is: no command, formula, comment or dash ligature."""
    return re.sub("-(?=-)", "-{}", _one_line(name).translate(str.maketrans(_LATEX))).translate(_SYMBOLS)


def markdown_table(rows: list[list[str]], names: int = 1) -> str:
    """The first row is the heading. The first `names` columns hold names, and the others figures."""
    rule = ["---"] * names + ["---:"] * (len(rows[0]) - names)
    cells = [[markdown_text(cell) for cell in row[:names]] + row[names:] for row in rows[1:]]
    return "\n".join("| " + " | ".join(row) + " |" for row in [map(markdown_text, rows[0]), rule, *cells])


def latex_table(rows: list[list[str]], names: int = 1) -> str:
    """The same as a `tabular` with the rules of the booktabs package. `**` makes a figure bold."""

    def line(row: list[str]) -> str:
        # A minus sign is set as mathematics, or it would be a hyphen.
        figures = [re.sub(r"[-+](?=\d)", r"$\g<0>$", latex_text(cell)) for cell in row[names:]]
        figures = [re.sub(r"\{\*\}\{\*\}(.+)\{\*\}\{\*\}", r"\\textbf{\1}", cell) for cell in figures]
        return " & ".join([*map(latex_text, row[:names]), *figures]) + r" \\"

    heading, body = " & ".join(map(latex_text, rows[0])) + r" \\", map(line, rows[1:])
    columns = "l" * names + "r" * (len(rows[0]) - names)
    opening = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", heading, r"\midrule"]
    return "\n".join([*opening, *body, r"\bottomrule", r"\end{tabular}"])


def latex_float(tabular: str, caption: str) -> str:
    """A `table` that holds this `tabular`. It shrinks if it is wider than the line, and is never enlarged."""
    fitted = [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%", tabular + "}"]
    top = [r"\begin{table}", r"\centering", rf"\caption{{{latex_text(caption)}}}", r"\smallskip"]
    return "\n".join([*top, *fitted, r"\end{table}", ""])
