"""The C++ runner by itself, on a step whose result shows the order of everything that ran."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from goodfast.good.capture import extension
from tests.csrc.fake_driver import compile_library, driver_fixture  # noqa: F401


class Digits:
    """Each step appends its row of the table to x as a digit: 7 becomes 7123."""

    def __init__(self, driver, device=0, steps=3, hook=lambda: None):
        self.table = np.arange(1, 4)
        self.row, self.x, self.scale = row, x, scale = np.zeros((3, 1), np.int64)

        def step():
            hook()
            x[:] = x * 10 + row * scale

        self.step = driver.capture(step)
        chain = (self.step.handle, steps, self.table.ctypes.data, row.ctypes.data, row.nbytes)
        self.runner = extension().Runner(driver.path, device, *chain)

    def run(self, starts, stream=0, scale=1):
        given, result, shared = np.array(starts), np.full(len(starts), -1), np.array([scale])
        inputs = [tie(self.x, given, 8), tie(self.scale, shared, 0)]
        self.runner.run(len(starts), inputs, [tie(self.x, result, 8)], stream)
        return result.tolist()


def tie(buffer, data, stride):
    return extension().Transfer(buffer.ctypes.data, data.ctypes.data, buffer.nbytes, stride)


def test_each_step_follows_the_copy_of_its_row(driver):
    assert Digits(driver).run([7]) == [7123]
    assert driver.calls("cuGraphAdd") == ["cuGraphAddMemcpyNode", "cuGraphAddChildGraphNode"] * 3
    assert Digits(driver, steps=1).run([7]) == [71]


def test_one_graph_serves_every_micro_batch_and_call(driver):
    digits = Digits(driver)
    assert digits.run([4, 5, 6]) == [4123, 5123, 6123]
    assert digits.run([8, 9], scale=2) == [8246, 9246]
    assert len(driver.calls("cuGraphInstantiate")) == 1
    assert len(driver.calls("cuGraphLaunch")) == 5


def test_a_run_stays_on_its_stream_behind_the_run_before(driver):
    digits = Digits(driver, device=1)
    digits.run([1], stream=5)
    driver.reset()
    digits.run([1, 2], stream=9)
    copy, launch = "cuMemcpyDtoDAsync 9", "cuGraphLaunch 9"
    first, second = [copy, copy, launch, copy], [copy, launch, copy]  # the shared input goes once
    queued = ["cuStreamWaitEvent 9", *first, *second, "cuEventRecord 9"]
    assert driver.calls() == ["cuCtxPushCurrent 1", *queued, "cuCtxPopCurrent"]


def test_runners_on_two_devices_take_turns(driver):
    first, second = Digits(driver, device=0), Digits(driver, device=1)
    assert [first.run([1]), second.run([2]), first.run([3])] == [[1123], [2123], [3123]]


def test_threads_share_a_runner_without_mixing_their_results(driver):
    # Sleeping invites another thread in. It would deadlock if a thread kept the GIL while it waited.
    digits = Digits(driver, hook=lambda: time.sleep(0.001))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: digits.run([n, n + 1], stream=n), range(1, 13)))
    assert results == [[1000 * n + 123, 1000 * n + 1123] for n in range(1, 13)]


def test_closing_from_another_thread_lets_the_run_finish(driver):
    started = threading.Event()
    digits = Digits(driver, hook=lambda: (started.set(), time.sleep(0.002)))
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(digits.run, [1, 2, 3])
        assert started.wait(60)
        digits.runner.close()
        assert running.result() == [1123, 2123, 3123]


def test_closing_waits_for_the_device_then_frees_everything_once(driver):
    digits = Digits(driver)
    digits.run([1])
    driver.reset()
    digits.runner.close()
    digits.runner.close()
    with pytest.raises(extension().DriverError, match="closed"):
        digits.run([1])
    assert driver.calls()[1:-1] == ["cuEventSynchronize", "cuGraphExecDestroy", "cuEventDestroy"]


def test_dropping_a_runner_frees_it(driver):
    digits = Digits(driver)
    assert driver.held() > 0
    del digits
    assert driver.held() == 0


@pytest.mark.parametrize(
    ("call", "nth"),
    [
        ("cuInit", 1),
        ("cuDevicePrimaryCtxRetain", 1),
        ("cuCtxPushCurrent", 1),
        ("cuEventCreate", 1),
        ("cuGraphCreate", 1),
        ("cuGraphAddMemcpyNode", 2),
        ("cuGraphAddChildGraphNode", 3),
        ("cuGraphInstantiateWithFlags", 1),
    ],
)
def test_a_failed_build_names_the_call_and_leaks_nothing(driver, call, nth):
    driver.fail(call, nth)
    with pytest.raises(extension().DriverError, match=rf"^{call} failed with CUDA_ERROR_OUT_OF_MEMORY \(2\)"):
        Digits(driver)
    assert driver.held() == 0


@pytest.mark.parametrize("call", ["cuMemcpyDtoDAsync", "cuGraphLaunch"])
def test_a_failed_run_still_orders_the_next_one(driver, call):
    digits = Digits(driver)
    driver.fail(call, 2)
    with pytest.raises(extension().DriverError, match=f"^{call} failed"):
        digits.run([1, 2], stream=3)
    assert driver.calls()[-2:] == ["cuEventRecord 3", "cuCtxPopCurrent"]
    assert digits.run([1, 2]) == [1123, 2123]


def test_bad_arguments_are_refused(driver):
    with pytest.raises(ValueError, match="steps"):
        Digits(driver, steps=0)
    with pytest.raises(ValueError, match="null"):
        extension().Runner(driver.path, 0, 0, 1, 8, 8, 8)
    with pytest.raises(extension().DriverError, match=r"cuDeviceGet failed with an unknown error \(101\)"):
        Digits(driver, device=2)


def test_a_missing_or_old_driver_is_named(driver, tmp_path):
    with pytest.raises(extension().DriverError, match="cannot be opened"):
        extension().create_stream(str(tmp_path / "absent.so"), 0)
    (tmp_path / "old.cpp").write_text("")
    with pytest.raises(extension().DriverError, match="too old: it lacks cuGetErrorName"):
        extension().create_stream(compile_library(tmp_path / "old.cpp", tmp_path / "old.so"), 0)


def test_capture_streams_are_distinct_and_non_blocking(driver):
    assert extension().create_stream(driver.path, 1) != extension().create_stream(driver.path, 1)
    assert driver.calls("cuStreamCreate") == ["cuStreamCreate non-blocking"] * 2
    assert driver.calls("cuCtxPush") == ["cuCtxPushCurrent 1"] * 2
