"""Pixels are decoded in a process of their own, since a decoder can crash on a damaged file."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from threading import Lock, Thread
from typing import Any

from starlette.exceptions import HTTPException

from dicom_io.files import silence_libraries


class Decoder:
    def __init__(self) -> None:
        self._lock = Lock()
        self._pool: ProcessPoolExecutor | None = None

    def run(self, function: Callable[..., bytes], *arguments: Any) -> bytes:
        with self._lock:
            self._pool = self._pool or ProcessPoolExecutor(
                1, multiprocessing.get_context("spawn"), _set_up
            )
            try:
                return self._pool.submit(function, *arguments).result()
            except Exception as error:  # each decoder has errors of its own
                if isinstance(error, BrokenProcessPool):
                    self._pool = None
                raise HTTPException(406, "It cannot be decoded. Ask for it as stored.") from error

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)


def _set_up() -> None:
    silence_libraries()
    # The thread that started this process is short-lived, so the worker's way would not do.
    Thread(target=_outlive_nobody, daemon=True).start()


def _outlive_nobody() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)
