import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import goodfast

EXAMPLE = Path(__file__).parents[1] / "examples/score_on_spark.py"
ON_LOOPBACK = {
    "SPARK_LOCAL_IP": "127.0.0.1",
    "SPARK_LOCAL_HOSTNAME": "localhost",
    "PYSPARK_SUBMIT_ARGS": "--master local[1] --conf spark.ui.enabled=false pyspark-shell",
    "TZ": "Europe/London",
    "PYSPARK_PYTHON": sys.executable,
}


def test_spark_gives_what_predict_proba_gives(tmp_path):
    pytest.importorskip("pyspark")
    # Students' rows are interleaved, lie in two files, and often share a time.
    log = goodfast.simulate(60, 20).sort_values("timestamp", ignore_index=True).reset_index(names="line")
    # They span the hour that London's clocks repeat.
    minutes = pd.to_timedelta(log.groupby("user_id").cumcount() // 2 * 20, "min")
    log["timestamp"] = (pd.Timestamp("2024-10-27T00:00Z") + minutes).dt.as_unit("us")
    tracer = goodfast.KnowledgeTracer(epochs=1, progress=False).fit(log)
    tracer.save(tmp_path / "model")
    (tmp_path / "log").mkdir()
    log[:400].to_parquet(tmp_path / "log/part-0.parquet", index=False)
    log[400:].to_parquet(tmp_path / "log/part-1.parquet", index=False)

    command = [sys.executable, EXAMPLE, *(tmp_path / name for name in ("model", "log", "out"))]
    subprocess.run(command, cwd=tmp_path, env=os.environ | ON_LOOPBACK, check=True)
    scored = pd.read_parquet(tmp_path / "out").sort_values("line")
    assert scored["probability"].to_numpy() == pytest.approx(tracer.predict_proba(log), abs=1e-5)
