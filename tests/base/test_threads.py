import threading
import time

import pytest

from herbx_base.threads import across_cores, in_threads, meanwhile


def test_a_hundred_photos_need_no_more_threads_than_a_few():
    used = set()

    def note(_=None):
        used.add(threading.current_thread())

    for _ in range(100):
        with meanwhile(note):
            across_cores(note, range(4), 2)
            list(in_threads(note, range(4)))
    assert 3 <= len(used) <= 1 + 2 + 8


def test_calls_within_calls_all_run_at_once():
    everyone = threading.Barrier(4, timeout=20)

    def pair(_):
        return across_cores(lambda _: everyone.wait(), range(2), 2)

    for _ in range(3):
        first, second = across_cores(pair, range(2), 2)
        assert sorted(first + second) == [0, 1, 2, 3]


@pytest.mark.parametrize("fails", [False, True])
def test_work_beside_a_block_ends_before_the_block_does(fails):
    try:
        with meanwhile(lambda: time.sleep(0.05)) as future:
            if fails:
                raise KeyError
    except KeyError:
        pass
    assert future.done()
    with meanwhile(lambda: 7) as later:
        assert later.result() == 7
