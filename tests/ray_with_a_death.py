"""examples/ray_embed.py, but one actor is killed in mid-task. Each notes its work in ./batches."""

import contextlib
import os
import signal
from pathlib import Path

import ray_embed

FOLDER = Path.cwd()
FATAL_BATCH = ray_embed.BATCHES_PER_TASK + 3


class Mortal(ray_embed.Embedder):
    batches = 0

    def __call__(self, table):
        self.batches += 1
        with (FOLDER / "batches").open("a") as notes:
            print(os.getpid(), os.environ["WGONNX_ADAPTER_INDEX"], len(table), file=notes)
        if self.batches == FATAL_BATCH:
            with contextlib.suppress(FileExistsError):
                (FOLDER / "killed").touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
        return super().__call__(table)


if __name__ == "__main__":
    ray_embed.Embedder = Mortal
    ray_embed.main()
