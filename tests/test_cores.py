import threading

import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from goodfast import cores
from goodfast.cores import available_cores, in_parallel, single_threaded


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def in_new_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


@pytest.fixture
def three_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(cores, "_permitted_cores", lambda: 3)
    torch.set_num_threads(4)
    with threadpool_limits(2, "blas"):
        yield
    torch.set_num_threads(1)


def test_the_users_settings_come_back_even_after_an_error(three_cores):
    with pytest.raises(KeyError), single_threaded():
        with single_threaded():
            assert available_cores() == 3
        assert (torch.get_num_threads(), blas_threads()) == (1, {1})
        raise KeyError
    assert (torch.get_num_threads(), in_new_thread(torch.get_num_threads), blas_threads()) == (4, 4, {2})


def test_a_thread_that_starts_and_ends_inside_anothers_block_leaves_the_settings_alone(three_cores):
    def enter():
        with single_threaded():
            return torch.get_num_threads()

    with single_threaded():
        assert in_new_thread(enter) == 1
        assert (torch.get_num_threads(), blas_threads()) == (1, {1})
    assert (torch.get_num_threads(), in_new_thread(torch.get_num_threads)) == (4, 4)


def test_pieces_run_side_by_side_each_on_one_thread(three_cores):
    all_three = threading.Barrier(3, timeout=60)

    def piece(number):
        all_three.wait()
        return number, torch.get_num_threads(), available_cores(), in_parallel(abs, [-1, -2])

    assert in_parallel(piece, range(6)) == [(number, 1, 1, [1, 2]) for number in range(6)]
    assert (torch.get_num_threads(), in_new_thread(torch.get_num_threads)) == (4, 4)


def test_an_error_in_one_piece_reaches_the_caller(three_cores):
    with pytest.raises(ZeroDivisionError):
        in_parallel(lambda number: 1 / number, [1, 0, 2])


def test_the_lowest_limit_holds(three_cores, monkeypatch):
    assert available_cores() == 3
    torch.set_num_threads(2)
    assert available_cores() == 2
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert available_cores() == 1


def test_any_thread_can_limit_blas_after_another_has():
    def limited():
        with single_threaded():
            return blas_threads()

    before = blas_threads()
    assert limited() == in_new_thread(limited) == {1} and blas_threads() == before
