"""The default model's predictions on one core, beside an earlier release's. Run with -s to see the ratios.

Each release trains its own default model for one epoch, in a process of its own. The times are CPU times, and
the best of three.
"""

import pandas as pd
import pytest

import goodfast
from bench.release import baseline_folder, run_python

PROGRAM = """
import json, os, sys, time
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
import numpy as np, pandas as pd, goodfast

log = pd.read_parquet(sys.argv[1])
tracer = goodfast.KnowledgeTracer(epochs=1, device="cpu", progress=False).fit(log.head(30_000))
rows = log[log.user_id == log.user_id.mode()[0]].head(500)
answers = rows.to_dict("records")

def follow():
    student, chances = tracer.student(), []
    for answer, coming in zip(answers, answers[1:]):
        student.observe(*map(answer.get, ("question_id", "correct", "concept_id", "timestamp", "elapsed_ms")))
        chances += student.predict(*map(coming.get, ("question_id", "concept_id", "timestamp"))).tolist()
    return chances

def seconds(run):
    start = time.process_time()
    run()
    return time.process_time() - start

last = tracer.predict_proba(rows.assign(**{
    name: rows[name].mask(rows.index == rows.index[-1]) for name in ("correct", "elapsed_ms") if name in rows
}))[-1]
np.testing.assert_allclose(follow()[-1], last, atol=1e-3)
live = min(seconds(follow) for _ in range(3)) / (len(answers) - 1)
bulk = min(seconds(lambda: tracer.predict_proba(log)) for _ in range(3)) / len(log)
print(json.dumps({"live_us": live * 1e6, "bulk_us": bulk * 1e6}))
"""


@pytest.mark.parametrize("name", ["simulated", "assist2009", "ednet_5k"])
def test_against_an_earlier_release(benchmark, request, tmp_path, name):
    if name == "simulated":
        log = goodfast.simulate(2000, 150, questions=2000, concepts=100)
    else:
        source = request.getfixturevalue("real_data") / "logs" / f"{name}.csv.gz"
        log = pd.read_csv(source, dtype={"concept_id": str})
    log.to_parquet(path := tmp_path / "log.parquet")
    old = run_python(PROGRAM, path, release=baseline_folder())
    new = benchmark.pedantic(run_python, (PROGRAM, path))
    benchmark.extra_info.update(today=new, earlier=old)
    bulk, live = (old[work] / new[work] for work in ("bulk_us", "live_us"))
    rates = 1e6 / new["bulk_us"], 1e6 / old["bulk_us"]
    print(f"\n{name}, predict_proba: {rates[0]:,.0f} rows a second against {rates[1]:,.0f} ({bulk:.2f}×).")
    print(f"observe, then predict: {new['live_us']:,.0f} µs against {old['live_us']:,.0f} ({live:.2f}×).")
