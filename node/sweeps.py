"""Work that the scheduler repeats, and that an event can start at once."""

import logging
import math
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from threading import Event, Lock

from apscheduler.schedulers.base import BaseScheduler
from sqlalchemy.exc import OperationalError

logger = logging.getLogger(__name__)

LATE_SECONDS = 30


class Sweep:
    def __init__(
        self,
        scheduler: BaseScheduler,
        name: str,
        step: Callable[[], bool],
        stopping: Event,
        seconds: float = 1,
        longest_step_seconds: float = 0,
    ) -> None:
        """`step` is called until it says that it found nothing to do, by one thread at a time."""
        self._scheduler = scheduler
        self._name = name
        self._step = step
        self._stopping = stopping
        self._wanted = Event()
        self._busy = Lock()
        self._trouble = ""
        self._failing_since = math.inf
        self._longest_step_seconds = longest_step_seconds
        self._called_at = self._stepped_at = time.monotonic()
        self.wakes: list[Sweep] = []  # the sweeps that its work makes work for
        self._add(name, "interval", seconds=seconds)

    @property
    def is_stuck(self) -> bool:
        """The scheduler no longer calls it, or its steps fail or do not end."""
        late = time.monotonic() - LATE_SECONDS
        overrun = self._stepped_at + self._longest_step_seconds
        return min(self._called_at, self._failing_since, overrun) < late

    def wake(self, delay_seconds: float = 0) -> None:
        run_date = datetime.now(UTC) + timedelta(seconds=delay_seconds)
        self._add(f"{self._name}, woken", "date", run_date=run_date)

    def _add(self, name: str, trigger: str, **when: object) -> None:
        # A second instance only leaves word for the one at work, so no wake is lost.
        self._scheduler.add_job(
            self._run,
            trigger,
            id=name,
            name=name,
            replace_existing=True,
            max_instances=2,
            coalesce=True,
            misfire_grace_time=None,
            **when,
        )

    def _run(self) -> None:
        self._called_at = time.monotonic()
        self._wanted.set()
        while self._wanted.is_set() and self._busy.acquire(blocking=False):
            try:
                self._wanted.clear()
                while not self._stopping.is_set() and self._step():
                    self._stepped_at = time.monotonic()
                    for sweep in self.wakes:
                        sweep.wake()
                self._trouble, self._stepped_at = "", time.monotonic()
                self._failing_since = math.inf
            except (OSError, OperationalError) as error:
                self._failing_since = min(self._failing_since, time.monotonic())
                # A full or failing disk lasts, so it is told once.
                trouble = str(getattr(error, "orig", error))
                if trouble != self._trouble:
                    logger.error("The sweep for %s will try again: %s", self._name, trouble)
                self._trouble = trouble
            finally:
                self._busy.release()
