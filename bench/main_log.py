"""The log of the training and sampling benchmarks: ASSIST09 if it is there, or else a simulated one."""

import os
from functools import cache
from pathlib import Path

import pandas as pd

import goodfast

ASSIST09 = Path("logs", "assist2009.csv.gz")  # inside the folder that GOODFAST_DATA names
_folder = os.environ.get("GOODFAST_DATA")
IS_REAL = bool(_folder) and Path(_folder, ASSIST09).is_file()
NAME = "ASSIST09" if IS_REAL else "simulated"


@cache
def main_log(students=None):
    """The log as a DataFrame, or the answers of a fixed random sample of its `students`."""
    if students is not None:
        log = main_log()
        return log[log.user_id.isin(log.user_id.drop_duplicates().sample(students, random_state=0))]
    if IS_REAL:
        return pd.read_csv(Path(_folder, ASSIST09), dtype={"concept_id": str})
    return goodfast.simulate(4000, 80, questions=17_000, concepts=150)  # about as large as ASSIST09
