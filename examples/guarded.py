"""A session in a worker process, for a service that must outlive its GPU's driver.

    python examples/guarded.py

When a driver resets the GPU, wgpu ends the process that was using it. Here that is the worker:
one request fails, and the next starts another worker. docs/limits.md lists such faults.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache

import wgonnx
from wgonnx import demo


class GuardedSession:
    """Threads may share it. Feeds and results are copied between the processes."""

    def __init__(self, path):
        self.path, self.worker = path, new_worker()

    def run(self, feeds, timeout=None):
        worker = self.worker
        try:
            return worker.submit(run_in_worker, self.path, feeds, timeout).result()
        except (BrokenProcessPool, wgonnx.DeviceError) as error:
            if worker is self.worker:  # Another thread may have replaced it already.
                self.worker = new_worker()
            worker.shutdown(wait=False)
            raise wgonnx.DeviceError(f"the worker failed, and is replaced: {error}") from error

    def close(self):
        self.worker.shutdown()


def new_worker():
    """Its process starts with the first request. A forked one could not use the GPU."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


@cache
def session_of(path):
    return wgonnx.Session(path)


def run_in_worker(path, feeds, timeout):
    return session_of(path).run(feeds, timeout=timeout)


def main():
    session = GuardedSession(demo.MODEL)
    probabilities = session.run({"image": demo.sample_digits()}, timeout=60)["probabilities"]
    print("Digits:", probabilities.argmax(1))
    session.close()


if __name__ == "__main__":
    main()
