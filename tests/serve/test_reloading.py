"""A new model goes live with no failed request, and a damaged one does not."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import goodfast
from tests.serve.running import serve, wait_until
from tests.serve.school import QUESTIONS, batch_prediction, bodies, school


def test_models_are_replaced_under_load(model, tracer, tmp_path):
    live, rows = shutil.copytree(model, tmp_path / "live"), school(students=2, seed=4)
    other = goodfast.KnowledgeTracer("dkt", epochs=1, d_model=8, progress=False).fit(
        school(students=20, seed=5)
    )
    expected = {t.fitted.fingerprint: batch_prediction(t, rows) for t in (tracer, other)}
    stop = threading.Event()

    def which_model(client):
        response = client.post("/students/ann/predictions", json={"question_ids": QUESTIONS})
        served = response.raise_for_status().json()["probabilities"]
        [match] = [name for name, batch in expected.items() if np.allclose(served, batch, rtol=0, atol=1e-4)]
        return match

    def keep_asking():
        with server.new_client() as client:
            for _ in range(50_000):
                which_model(client)
                if stop.wait(0.02):
                    return

    def wait_for(tracer, outdated):
        model = {"name": tracer.fitted.model.plan.label, "fingerprint": tracer.fitted.fingerprint}
        health = model | {"outdated": outdated}
        wait_until(lambda: server.client.get("/health").json()["model"] == health, f"health shows {health}")
        assert which_model(server.client) == tracer.fitted.fingerprint

    with serve(live, tmp_path / "students.db") as server, ThreadPoolExecutor(1) as pool:
        server.client.post("/students/ann/answers", json=bodies(rows)).raise_for_status()
        asking = pool.submit(keep_asking)
        try:
            wait_for(tracer, outdated=False)
            other.save(live, overwrite=True)
            wait_for(other, outdated=False)

            # A copy that stops half-way through the weights, and is then finished.
            damaged = shutil.copytree(model, tmp_path / "damaged")
            [weights] = damaged.glob("weights-*")
            weights.write_bytes(weights.read_bytes()[:1000])
            shutil.rmtree(live)
            damaged.rename(live)
            wait_until(lambda: "truncated" in server.output, "the damage is reported")
            wait_for(other, outdated=True)
            shutil.copy(model / weights.name, live)
            wait_for(tracer, outdated=False)
        finally:
            stop.set()
        asking.result()
