"""How a trained model learns from more answers."""

import math
from dataclasses import dataclass, replace

import numpy as np

from goodfast.batching.shards import Shards
from goodfast.data.log import Log
from goodfast.fitted import Fitted
from goodfast.inference.unseen import with_tables_from
from goodfast.record.overlap import Overlap
from goodfast.record.record import TrainingRecord
from goodfast.settings import Settings
from goodfast.teaching.fit import fit_mastery
from goodfast.training.data import TrainingData
from goodfast.training.fit import new_model, train, validation_on
from goodfast.training.growing import grown, pull_back
from goodfast.training.id_tables import with_lone_ids

# A log that repeats this share of the trained answers stands for them all. Some may have been erased since.
NEARLY_ALL = 0.95
# Up to this size a new fit takes about as long as training further does, and predicts better.
MOST_TO_START_AGAIN = 100_000
UNKNOWN_ANSWERS = 1_000_000  # a model that was saved without its record is taken to be this large


@dataclass(frozen=True, eq=False)
class Lesson:
    """A model, and what it is to learn.

    Attributes:
        new: the log's answers to learn from.
        earlier: its other answers, which are their history.
        has_all_trained: whether `earlier` holds all that the model has learned from.
    """

    start: Fitted
    settings: Settings
    log: Log
    new: np.ndarray
    earlier: np.ndarray
    has_all_trained: bool

    @staticmethod
    def of(fitted: Fitted, settings: Settings, log: Log, overlap: Overlap) -> "Lesson":
        """The log's new answers. A model that is quick to fit starts again, if the log has all it knows."""
        record, sizes = fitted.record, fitted.plan.sizes
        has_all_trained = bool(record.complete and overlap.trained.sum() >= NEARLY_ALL * record.answers)
        quick = settings.recipe().one_cycle or not fitted.plan.backbone.neural
        # The shipped weights fit neither other settings nor the features of an earlier release.
        built_alike = settings.blueprint(replace(sizes, columns=())) == fitted.plan
        if has_all_trained and quick and built_alike and len(log) <= MOST_TO_START_AGAIN:
            start = replace(fitted, model=new_model(settings, sizes), record=TrainingRecord())
            start = replace(start, curve=[], best_epoch=0)
            return Lesson(start, settings, log, log.answered, np.zeros(len(log), bool), True)
        return Lesson(fitted, settings, log, overlap.new, log.answered & ~overlap.new, has_all_trained)

    def without(self, rows: np.ndarray) -> "Lesson":
        """The lesson as if the log lacked these new answers."""
        return replace(self, new=self.new & ~rows)

    def teach(self, epochs: int, test: tuple[Log, np.ndarray] | None = None) -> Fitted:
        """A copy of the model that has learned the lesson. It stops on the `test` rows, if given."""
        log, known, settings = self.log, self.new | self.earlier, self.settings
        self.start.check_timestamps(log)
        larger = grown(self.start, log, known, self.new, settings.seed)
        shards = Shards(log, larger.vocabulary, larger.timestamps_mark_start, known, self.new)
        data = TrainingData(larger.module, shards, settings.recipe().overlap)
        validation = None if test is None else validation_on(larger, test[0], test[0].answered, test[1])
        taught = train(larger, data, validation, settings, epochs)
        if taught.plan.backbone.neural:
            pull_back(taught.module, self.start.module, self._share_kept())
        # Tables that are added to night by night are rougher than those that see all the answers at once.
        if self.has_all_trained and self.earlier.any() and taught.features.learns_from_everyone:
            return with_tables_from(taught, log, known)
        return taught

    def completed(self, taught: Fitted) -> Fitted:
        """What `teach` gave, with its mastery and training record brought up to date."""
        log, vocabulary = self.log, taught.vocabulary.learn(self.log)
        if self.has_all_trained:
            mastery = fit_mastery(log, vocabulary)
        else:
            active = np.isin(log.student, log.student[self.new])
            mastery = fit_mastery(log.select(active), vocabulary, self.start.mastery, self.new[active])
        record = self.start.record.plus(log, self.new)
        taught = replace(taught, vocabulary=vocabulary, mastery=mastery, record=record)
        # A model that has learned nothing yet shares no id among students.
        before = self.start.plan.sizes if self.start.record.answers or not record.complete else None
        return with_lone_ids(taught, log, log.answered, before)

    def _share_kept(self) -> float:
        """How much of its change the network keeps. A few answers must not undo what many have taught."""
        new, record = np.count_nonzero(self.new), self.start.record
        share = new / (new + record.answers + UNKNOWN_ANSWERS * (not record.complete))
        # A short cycle goes only part of the way to what the new answers alone would teach, so it keeps more.
        return math.sqrt(share) if self.settings.recipe().one_cycle else share
