"""Time spent compiling does not count towards a time limit."""

from concurrent.futures import ThreadPoolExecutor

from vgp.evaluation import clock, code_cache
from vgp.search import deadline as deadline_module


def test_deadline_stands_still_during_compilation(monkeypatch, tmp_path):
    times = [100.0]
    monkeypatch.setattr(clock, "perf_counter", lambda: times[-1])
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    search_clock = clock.PausableClock()
    for module in (code_cache, deadline_module):
        monkeypatch.setattr(module, "SEARCH_CLOCK", search_clock)
    deadline = deadline_module.Deadline(3)

    def compile_code():
        times.append(161.0)
        with ThreadPoolExecutor(1) as pool:  # another thread compiles at the same time, and then polls
            assert pool.submit(code_cache.load_or_compile, "other", lambda: b"other").result() == b"other"
            assert pool.submit(lambda: deadline.elapsed).result() == 1
        times.append(181.0)
        return b"code"

    times.append(101.0)
    assert code_cache.load_or_compile("kernel", compile_code) == b"code"
    assert (deadline.elapsed, deadline.expired) == (1, False)
    times.append(183.0)
    assert (deadline.elapsed, deadline.expired) == (3, True)
