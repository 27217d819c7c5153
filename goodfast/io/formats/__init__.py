"""One small reader for each layout: `recognises` says whether a source has it, and `read` gives its Rows."""

from types import ModuleType

from goodfast.io.formats import (
    assist2009,
    assist2012,
    assist2017,
    diskt,
    four_line,
    kddcup2010,
    pykt_csv,
    pykt_text,
    spanish,
    table,
    three_line,
)

# In the order that they are tried. These take a Table, and list the columns that they use in NAMES.
TABLE_FORMATS: dict[str, ModuleType] = {
    "assist2009": assist2009,
    "assist2012": assist2012,
    "assist2017": assist2017,
    "kddcup2010": kddcup2010,
    "pykt-csv": pykt_csv,
    "diskt": diskt,
    "table": table,
}
# These have no header: they are recognised by their first lines, and read from a path.
LINE_FORMATS: dict[str, ModuleType] = {
    "spanish": spanish,
    "3-line": three_line,
    "pykt-text": pykt_text,
    "4-line": four_line,
}
