"""Scenarios that need a process of their own. `test_process_state.py` runs this file."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np
import threadpoolctl
from threadpoolctl import ThreadpoolController, threadpool_limits

import elmwood
from elmwood._arrays.threads import Team, in_threads, serial_blas

USUAL = 3
X = np.random.default_rng(0).normal(size=(300, 4))


def fake_limits_for_each_thread():
    """As under MKL and OpenMP."""
    own, kind = threading.local(), threadpoolctl.OpenBLASController
    kind.get_num_threads = lambda _: getattr(own, "limit", USUAL)
    kind.set_num_threads = kind._real_set_num_threads = lambda _, n: setattr(own, "limit", n)


def limits():
    return {each["num_threads"] for each in ThreadpoolController().select(user_api="blas").info()}


def elsewhere(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def fit(report=False):
    elmwood.NeuroFuzzyClassifier(1, max_iter=3, verbose=report).fit(X, X[:, 0] > 0)


@contextmanager
def fit_under_way(pool):
    """Gives a function that lets the fit end. The pool's thread outlives it."""
    has_begun, may_end = threading.Event(), threading.Event()
    future = pool.submit(fit, lambda *_: (has_begun.set(), may_end.wait()))
    assert has_begun.wait(60)

    def end():
        may_end.set()
        future.result()

    try:
        yield end
    finally:
        end()


def a_limit_works():
    for limit in (1, 2):
        with threadpool_limits(limit):
            assert limits() == {limit}
            with serial_blas() as cores:
                assert (cores, limits()) == (limit, {1})
            assert limits() == {limit}
        assert limits() == {USUAL}


def the_first_fit_ends_first(first, second):
    with fit_under_way(first) as end, fit_under_way(second):
        end()


def limits_within_a_fit(first, second):
    with fit_under_way(first):
        a_limit_works()
        second.submit(a_limit_works).result()


def a_limit_outlasts_a_fit(first, _):
    for limit in (1, 2):
        with fit_under_way(first) as end, threadpool_limits(limit):
            end()
            assert limits() == {limit}


def a_fit_outlasts_a_limit(first, _):
    for limit in (1, 2):
        limited = threadpool_limits(limit).__enter__()
        with fit_under_way(first):
            limited.__exit__(None, None, None)


def nested_and_failed_fits(*_):
    def nest_and_fail(*_):
        fit()
        assert limits() == {1}
        raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        fit(nest_and_fail)


def workers_are_held_too(*_):
    def seen(_):
        with serial_blas() as cores:
            return cores, limits()

    with threadpool_limits(2), Team() as team:
        assert team.map(seen, 2, 1e12) == in_threads(seen, [0, 1]) == [(2, {1})] * 2
        assert team.map(lambda _: limits(), 2, 1e12) == [{1}] * 2
        assert in_threads(lambda _: limits(), [0, 1]) == [{1}] * 2


def many_fits_at_once(*_):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: elmwood.ELMRegressor(20).fit(X, X[:, 0]).predict(X), range(24)))


def a_fork_during_a_fit(first, _):
    if hasattr(os, "fork"):
        with fit_under_way(first):
            if not (child := os.fork()):
                fit()
                a_limit_works()
                elsewhere(a_limit_works)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0


def main():
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        for scenario in (
            the_first_fit_ends_first,
            limits_within_a_fit,
            a_limit_outlasts_a_fit,
            a_fit_outlasts_a_limit,
            nested_and_failed_fits,
            workers_are_held_too,
            many_fits_at_once,
            a_fork_during_a_fit,
        ):
            print(scenario.__name__, flush=True)
            scenario(first, second)
            a_limit_works()
            first.submit(a_limit_works).result()
            second.submit(a_limit_works).result()


if __name__ == "__main__":
    if sys.argv[1] == "own":
        fake_limits_for_each_thread()
    else:
        # In a thread that ends, since threadpoolctl reserves OpenBLAS for whoever sets it.
        elsewhere(lambda: threadpool_limits(USUAL))
    main()
