"""Invented classes whose true skills are known."""

import numpy as np
import pandas as pd
from scipy.special import expit

TOPICS = np.array(["Fractions", "Ratio", "Percentages", "Equations", "Angles", "Indices", "Chance", "Surds"])
EASINESS = np.array([1.4, 0.9, 1.1, 0.5, 1.2, 0.3, 0.8, -0.7])
WRONG_KEY = "W3 Q4"


def simulated_class(seed, pupils=28, wrong_key=False):
    """Ten weekly quizzes, each with eight questions on the week's topic and four on earlier ones.

    Returns the log, and each pupil's true chance on each topic. With `wrong_key`, one question's key names a
    distractor, which half of those who do not know the answer choose.
    """
    rng = np.random.default_rng([25, seed])
    skill = rng.normal(0, 1, (pupils, 1)) + rng.normal(0, 0.7, (pupils, len(TOPICS))) + EASINESS
    week, number = np.divmod(np.arange(120), 12)
    topic = (week - np.select([number < 8, number < 10], [0, 1], 3)).clip(0) % len(TOPICS)
    chance = expit(skill[:, topic] - rng.normal(0, 0.7, len(topic)))
    correct = rng.random(chance.shape) < chance
    questions = np.array([f"W{w + 1} Q{n + 1}" for w, n in zip(week, number, strict=True)])
    if wrong_key:
        column = questions.tolist().index(WRONG_KEY)
        correct[:, column] = ~correct[:, column] & (rng.random(pupils) < 0.5)

    names = np.array([f"Pupil {n + 1:02}" for n in range(pupils)])
    pupil, question = np.nonzero((rng.random((pupils, 10)) > 0.06)[:, week])
    log = {
        "user_id": names[pupil],
        "question_id": questions[question],
        "concept_id": TOPICS[topic[question]],
        "correct": correct[pupil, question].astype(int),
        "timestamp": pd.Timestamp("2026-09-07 10:05") + pd.to_timedelta(7 * week[question], "D"),
    }
    truth = pd.DataFrame(chance.T, TOPICS[topic], names).groupby(level=0).mean().unstack()
    return pd.DataFrame(log), truth.rename_axis(["user_id", "concept_id"]).reset_index(name="truth")
