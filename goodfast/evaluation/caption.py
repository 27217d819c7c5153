"""The sentences that say how a table was measured, and what a reader must know to judge it."""

from collections.abc import Iterator, Mapping

import pandas as pd

from goodfast.evaluation.results import Group
from goodfast.evaluation.search import Search
from goodfast.evaluation.split_log import SplitLog
from goodfast.inference.evaluate import repeats_note
from goodfast.io.single_values import parse_timestamp
from goodfast.splits import ByTime


def caption(groups: list[Group], baseline: str, steps_ahead: int, searches: Mapping[str, Search]) -> str:
    """The method, then what is particular to each log, and to each model."""
    logs = {group.log_name: group.log for group in groups}
    log, seeds = groups[0].log, max(len(scores.outcomes) for scores in groups[0].scores.values())
    folds = dict.fromkeys(f"{len(each.folds)} of {each.fold_count}" for each in logs.values())
    ahead = f", {steps_ahead} answers ahead" if steps_ahead > 1 else ""
    resampled = "students and questions" if log.split.samples_questions else "students"
    spread = "include the spread between seeds" if seeds > 1 else "leave out the effect of the seed"
    sentences = [
        f"Tested on {_tested_on(log)}{ahead}, under protocol {log.protocol}. Folds: {', '.join(folds)}.",
        f"Training seeds: {seeds}. Intervals resample {resampled}, and {spread}.",
    ]
    if len(groups[0].scores) > 1:
        sentences.append(f"Gains are over {baseline}, and p-values are corrected by Holm's method.")
    if "train_share" in groups[0].keys:
        sentences.append(
            "A train share is of the training and validation students. The test answers stay the same."
        )
    for name, each in logs.items():
        sentences += [f"{name}: {note}" if len(logs) > 1 else note for note in notes_on_log(each)]
    for name, search in searches.items():
        sentences.append(
            f"{name} chose {', '.join(search.space)} in each run, on its validation answers alone, by trying "
            f"{len(search.choices())} of {search.combinations:,} combinations."
        )
    return " ".join([*sentences, *_notes_on_models(groups)])


def _tested_on(log: SplitLog) -> str:
    if not isinstance(log.split, ByTime):
        return log.split.describe()
    since = pd.Timestamp(parse_timestamp(log.split.since, log.first.test.schema), unit="ms")
    return f"the answers since {since:%Y-%m-%d}" + (
        "" if since == since.normalize() else f" {since:%H:%M:%S} UTC"
    )


def notes_on_log(log: SplitLog) -> Iterator[str]:
    """What a reader must know of the scored answers: repeats, copied students and trained answers."""
    if log.repeat_count and log.protocol == "full":
        yield repeats_note(log.repeat_count)
    elif log.repeat_count:
        yield (
            f"Like its authors, the protocol scores repeats of a question that was just answered, which "
            f"could be copies: {log.repeat_count:,} of {log.tested.sum():,} answers."
        )
    if log.divided_twins:
        yield f"Tested students who have a copy in training, which can inflate scores: {log.divided_twins:,}."
    if log.trained:
        yield f"Answers of the test log that are left out as they are in the training log: {log.trained:,}."
    if log.unsure:
        yield f"Answers of the test log that are left out as they may be in the training log: {log.unsure:,}."


def _notes_on_models(groups: list[Group]) -> Iterator[str]:
    runs = {
        model: [
            run.figures for group in groups for seed in group.scores[model].outcomes.values() for run in seed
        ]
        for model in groups[0].scores
    }
    pretrained = [model for model in runs if any(run.get("pretrained") for run in runs[model])]
    if 0 < len(pretrained) < len(runs):
        names = " and ".join(pretrained)
        yield f"Unlike the others, {names} started from weights pretrained on simulated students."
    stopped = {model: sum(run.get("at_epoch_limit", False) for run in runs[model]) for model in runs}
    if counts := [f"{count} of {len(runs[model])} for {model}" for model, count in stopped.items() if count]:
        yield f"Runs that stopped at the epoch limit, and might have improved further: {', '.join(counts)}."
    for model in runs:
        yield from (
            f"{model}: {caveat}." for caveat in dict.fromkeys(run["caveat"] for run in runs[model]) if caveat
        )
