"""A model's training data, which is built on its device one shard at a time."""

from goodfast.batching.dataset import Dataset
from goodfast.batching.shards import Shards
from goodfast.batching.windows import Windows
from goodfast.data.answers import opens_run
from goodfast.models.model import Model
from goodfast.progress import tracked


class TrainingData:
    """Making it passes every shard to the model's `features.learn`.

    Args:
        model: the model to train.
        shards: its training rows.
        overlap: whether windows overlap by half, as in prediction, or lie end to end.

    Attributes:
        windows: how many windows each shard has.
        tokens: how many answers all the windows hold together.
        students: how many students gave them.
    """

    def __init__(self, model: Model, shards: Shards, overlap: bool) -> None:
        self._model, self._shards, self._overlap = model, shards, overlap
        self._held: dict[int, Dataset] = {}
        self.windows: list[int] = []
        self.tokens = self.students = 0
        for shard in tracked(range(len(shards)), "Preparing the answers", len(shards)):
            answers, wanted = shards[shard]
            model.features.learn(answers, wanted)
            lengths = Windows.for_training(answers, wanted, model.plan.sizes.window, overlap).length
            self.windows.append(len(lengths))
            self.tokens += int(lengths.sum())
            self.students += int(opens_run(answers.student[wanted]).sum())

    def __len__(self) -> int:
        return len(self._shards)

    def __getitem__(self, shard: int) -> Dataset:
        """One shard's data set. It is kept until another is asked for."""
        if shard not in self._held:
            self._held.clear()
            self._held[shard] = self._model.training_dataset(*self._shards[shard], self._overlap)
        return self._held[shard]
