"""`python -m bench.forgetting CLOZE ANKI`: how well the default model predicts an answer after a break.

The second log holds one learner's flashcards. It is compared with py-fsrs (`pip install fsrs`).
"""

import argparse
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import goodfast

HOUR, DAY = 3_600_000, 86_400_000
FOLDS, TRAINING_SHARE = 5, 0.7


def after_half_a_day(log: pd.DataFrame) -> None:
    fold, chances = pd.factorize(log.user_id)[0] % FOLDS, np.empty(len(log))
    for is_test in (fold == number for number in range(FOLDS)):
        tracer = goodfast.KnowledgeTracer(progress=False).fit(log[~is_test])
        chances[is_test] = tracer.predict_proba(log[is_test])
    first = (log.groupby("user_id").timestamp.diff() >= 12 * HOUR).to_numpy()
    predicted, actual = chances[first].mean(), log.correct[first].mean()
    print(f"{first.sum()} first answers after 12 hours: {predicted:.3f} predicted, and {actual:.3f} right.")


def fsrs_recall(log: pd.DataFrame) -> np.ndarray:
    """py-fsrs's chance of recall before each review, under its default parameters."""
    from fsrs import Card, Rating, Scheduler

    scheduler, cards, chances = Scheduler(enable_fuzzing=False), {}, []
    for question, correct, timestamp in zip(log.question_id, log.correct, log.timestamp, strict=True):
        card, now = cards.get(question) or Card(len(cards) + 1), datetime.fromtimestamp(timestamp / 1000, UTC)
        chances.append(scheduler.get_card_retrievability(card, now))
        cards[question], _ = scheduler.review_card(card, Rating.Good if correct else Rating.Again, now)
    return np.array(chances)


def against_fsrs(log: pd.DataFrame) -> None:
    is_test = np.arange(len(log)) >= TRAINING_SHARE * len(log)
    scored = is_test & (log.groupby("question_id").timestamp.diff() >= DAY).to_numpy()
    contenders = {
        "py-fsrs": fsrs_recall(log),
        "goodfast, pretrained": goodfast.KnowledgeTracer.pretrained().predict_proba(log),
        "goodfast, fitted": goodfast.KnowledgeTracer(progress=False).fit(log[~is_test]).predict_proba(log),
    }
    print(f"{scored.sum()} reviews, of which {log.correct[scored].mean():.3f} are right.")
    for name, chances in contenders.items():
        auc, predicted = roc_auc_score(log.correct[scored], chances[scored]), chances[scored].mean()
        print(f"{name}: AUC {auc:.3f}, and a mean prediction of {predicted:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.forgetting", description=__doc__)
    parser.add_argument("cloze", type=Path)
    parser.add_argument("anki", type=Path)
    given = parser.parse_args()
    after_half_a_day(pd.read_csv(given.cloze, dtype={"concept_id": str}))
    against_fsrs(pd.read_csv(given.anki, dtype={"concept_id": str}))


if __name__ == "__main__":
    main()
