"""Does any way of training GOOD beat its backbone? Compares them on validation students only.

python -m bench.good_variants LOG [--students N] [--seeds N] [--backbone B] [VARIANT ...]
"""

import argparse

import numpy as np

from goodfast import KnowledgeTracer, read_log
from goodfast.data.splits import kept_by, tested_in_fold

VARIANTS = {
    "default": {},
    **{f"joint, λ = {weight}": {"joint": True, "generation_weight": weight} for weight in (0.1, 1, 8)},
    "joint, stop-gradient target": {"joint": True, "detach_target": True},
    "response part × 3": {"response_scale": 3.0},
    "4 samples from fixed noise": {"fixed_noise": 4},
}
# Narrow, and at a high rate, so that a run takes seconds on a CPU.
QUICK = {
    "d_model": 32,
    "batch_size": 64,
    "learning_rate": 3e-3,
    "patience": 4,
    "members": 1,
    "sampling_steps": 5,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log")
    parser.add_argument("variants", nargs="*", default=list(VARIANTS))
    parser.add_argument("--students", type=int, default=1200)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--backbone", default="qdkt")
    asked = parser.parse_args()

    log = read_log(asked.log)
    log = log.select(kept_by(log, "paper"))
    log = log.select(~tested_in_fold(log, 5, 0, 0))
    students = np.random.default_rng(0).permutation(np.unique(log.student))[: asked.students]
    log = log.select(np.isin(log.student, students))

    def validation_aucs(**plugin):
        options = {**QUICK, **plugin, "validation_share": 0.3, "progress": False}
        tracers = (KnowledgeTracer(asked.backbone, seed=seed, **options) for seed in range(asked.seeds))
        return np.array([tracer.fit(log).fitted.validation_auc for tracer in tracers])

    plain = validation_aucs()
    print("| Variant | Validation AUC | Gain | Gain for each seed |\n|---|---|---|---|")
    print(f"| `{asked.backbone}` alone | {plain.mean():.4f} | | |", flush=True)
    for name in asked.variants:
        gain = validation_aucs(plugin="good", plugin_options=VARIANTS[name]) - plain
        each = ", ".join(f"{value:+.4f}" for value in gain)
        print(f"| {name} | {(plain + gain).mean():.4f} | {gain.mean():+.4f} | {each} |", flush=True)


if __name__ == "__main__":
    main()
