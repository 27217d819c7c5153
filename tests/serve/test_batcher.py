import asyncio

from goodfast.errors import StoreError
from goodfast.serve.batcher import MAX_BATCH, Batcher


def outcomes(work, items):
    """Submit the items together. Returns each one's result or error, and the batches that `work` got."""
    batches = []

    def noted(batch):
        batches.append(batch)
        return work(batch)

    async def submit_all():
        batcher = Batcher(noted)
        return await asyncio.gather(*map(batcher.submit, items), return_exceptions=True)

    return asyncio.run(submit_all()), batches


def test_items_that_arrive_together_share_a_call():
    items = range(MAX_BATCH + 3)
    results, batches = outcomes(lambda batch: [-item for item in batch], items)
    assert results == [-item for item in items]
    assert list(map(len, batches)) == [MAX_BATCH, 3]


def test_one_bad_item_fails_alone():
    (first, bad, last), _ = outcomes(lambda batch: [1 / item for item in batch], [1, 0, 2])
    assert (first, type(bad), last) == (1, ZeroDivisionError, 0.5)


def test_a_failed_commit_is_not_tried_again():
    """The commit may have gone through before the connection broke."""

    def fail(batch):
        raise StoreError

    results, batches = outcomes(fail, [1, 2])
    assert [type(result) for result in results] == [StoreError] * 2
    assert batches == [[1, 2]]


def test_an_item_that_was_given_up_on_is_not_worked_on():
    async def submit_two():
        batcher = Batcher(lambda batch: [list(batch)] * len(batch))
        batcher.submit(1).cancel()
        return await batcher.submit(2)

    assert asyncio.run(submit_two()) == [2]
