import os
import signal
import threading

import pytest

from actwarden._util.thread_call import KeptThread


@pytest.fixture(scope="module")
def kept():
    return KeptThread(2**20)


def test_calls_in_turn_share_one_thread_even_after_an_error(kept):
    first = kept.call(threading.get_native_id)
    with pytest.raises(ZeroDivisionError):
        kept.call(lambda: 1 / 0)
    assert kept.call(threading.get_native_id) == first != threading.get_native_id()


def test_a_call_does_not_wait_for_another(kept):
    outer, inner = kept.call(
        lambda: (threading.get_native_id(), kept.call(threading.get_native_id))
    )
    assert outer != inner


def test_nor_for_one_whose_caller_was_interrupted():
    kept, release = KeptThread(2**20), threading.Event()
    main = threading.get_ident()
    timer = threading.Timer(0.05, signal.pthread_kill, [main, signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        kept.call(lambda: (timer.start(), release.wait()))
    assert kept.call(lambda: 7) == 7
    release.set()


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_forked_host_gets_a_thread_of_its_own(kept):
    kept.call(int)
    if (pid := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)
        os._exit(kept.call(lambda: 7))
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7
