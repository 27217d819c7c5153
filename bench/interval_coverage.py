"""How often do `compare`'s 95% intervals hold the truth? Run `python -m bench.interval_coverage STUDENTS`.

Each trial draws that many students from one large simulated school, and compares two models on them, with
real training. The truth is the mean figure over all trials.
"""

import numpy as np
import pandas as pd
import typer

import goodfast

SCHOOL = 20_000


def main(students: int, trials: int = 200, seeds: int = 2) -> None:
    rng, school = np.random.default_rng(0), goodfast.read_log(goodfast.simulate(SCHOOL, 100, 40))
    # Real histories are of very unequal lengths, which is the hard case for an interval.
    school = school.select(school.position < 5 + rng.lognormal(2.7, 1, SCHOOL)[school.student])
    rows = []
    for _ in range(trials):
        log = school.select(np.isin(school.student, rng.choice(SCHOOL, students, replace=False)))
        rows.append(goodfast.compare(["pfa", "irt"], log, seeds=seeds).table.loc["irt"])
    table = pd.DataFrame(rows)
    for name in ("auc", "gain"):
        truth = table[name].mean()
        covered = (table[f"{name}_low"] <= truth) & (truth <= table[f"{name}_high"])
        print(f"{name}: {truth:.4f}, covered in {covered.mean():.1%} of {trials} trials")


if __name__ == "__main__":
    typer.run(main)
