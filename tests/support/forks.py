"""Runs a function in a forked process."""

import multiprocessing

import pytest


def in_a_fork(call):
    """What a function returns or raises in a forked process, which is ended if it hangs."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def run():
        try:
            theirs.send(call())
        except Exception as error:
            theirs.send(error)

    process = context.Process(target=run)
    process.start()
    try:
        assert ours.poll(60), "the forked process hangs"
        return ours.recv()
    finally:
        process.kill()
        process.join()


forks = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
