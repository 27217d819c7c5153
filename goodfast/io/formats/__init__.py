"""One small reader for each layout: `recognises` says whether a source has it, and `read` gives its Rows."""

from types import ModuleType

from goodfast.io.formats import (
    assist2009,
    assist2012,
    assist2017,
    datashop,
    diskt,
    export,
    fsrs,
    kddcup2010,
    pykt_csv,
    riiid,
    table,
    wide,
)

# In the order that they are tried. These take a Table, and list the columns that they use in NAMES.
TABLE_FORMATS: dict[str, ModuleType] = {
    "export": export,
    "assist2009": assist2009,
    "assist2012": assist2012,
    "assist2017": assist2017,
    "kddcup2010": kddcup2010,
    "datashop": datashop,
    "riiid": riiid,
    "fsrs": fsrs,
    "pykt-csv": pykt_csv,
    "diskt": diskt,
    "wide": wide,
    "table": table,
}
