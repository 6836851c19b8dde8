"""The one retry policy: bounded attempts, fewer calls under pressure, a quick end once dead."""

import asyncio
import heapq
import itertools
import math
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from evoharness.core.errors import Halt, InfraError, Outage, SuspectedOutage

T = TypeVar("T")

FIRST_WAIT_S = 1.0
LONGEST_WAIT_S = 120.0
_GROWTH = 0.25  # Places won back by each success.
_WITNESSES = 4  # Fewer failing calls than this may be the fault of their own tasks.


class Transient(Exception):
    """A failure that another attempt may not meet. A `general` one would meet any request."""

    def __init__(
        self, message: str, retry_after: float = 0.0, *, hung: bool = False, general: bool = False
    ) -> None:
        super().__init__(message)
        self.retry_after = min(retry_after, LONGEST_WAIT_S)
        self.hung, self.general = hung, general


class Gate:
    """Bounds the calls in flight. The bound halves under pressure and grows back with successes."""

    def __init__(self, most: int | None) -> None:
        self._most = self._limit = float(most or math.inf)
        self._active = self._busiest = 0
        self._narrowed_at = -math.inf
        self._queue: list[tuple[int, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()

    async def enter(self, priority: int = 0) -> None:
        if not self._queue and self._active + 1 <= self._limit:
            self._active += 1
            return
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._queue, (-priority, next(self._arrivals), turn))
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.leave()
            raise

    def leave(self) -> None:
        self._busiest = max(self._busiest, self._active)
        self._active -= 1
        while self._queue and self._active + 1 <= self._limit:
            turn = heapq.heappop(self._queue)[2]
            if not turn.done():
                self._active += 1
                turn.set_result(None)

    def widen(self) -> None:
        self._limit = min(self._most, self._limit + _GROWTH)

    def narrow(self, began: float) -> None:
        # Calls that set out together fail together: the first halves, the rest take one place each.
        if began > self._narrowed_at:
            self._limit = max(1.0, min(self._limit, max(self._busiest, self._active)) / 2)
            self._narrowed_at = time.monotonic()
        else:
            self._limit = max(1.0, self._limit - 1)


class Retrier:
    """Makes the attempts of every call to one endpoint.

    The endpoint counts as dead once a call has spent its retries while nothing succeeded, and its
    task cannot be the cause. Each call then gets a single attempt, and one success revives it.
    """

    def __init__(self, name: str, retries: int, concurrency: int | None) -> None:
        self._name, self._retries = name, retries
        self._gate = Gate(concurrency)
        self._quiet_until = -math.inf
        self._failing: set[object] = set()  # The calls that have failed since the last success.
        self._dead = self._halted = ""

    async def call(self, attempt: Callable[[], Awaitable[T]]) -> T:
        tries = 0
        while True:
            tries += 1
            try:
                return await self._try(attempt, tries)
            except Transient as fault:
                message = f"{self._name}: {fault} (attempt {tries})"
                if self._dead:
                    raise (Outage if fault.general else SuspectedOutage)(message) from None
                again = attempt in self._failing
                self._failing.add(attempt)
                if tries > self._retries:
                    if len(self._failing) >= _WITNESSES or (fault.general and again):
                        self._dead = str(fault)
                    raise (Outage if fault.general else InfraError)(message) from None
                backoff = FIRST_WAIT_S * 2 ** min(tries - 1, 5) * random.uniform(0.5, 1)
                await asyncio.sleep(fault.retry_after or backoff)

    def rejection(self, message: str) -> InfraError:
        """The error for a request not worth repeating. If all meet it, a setting is at fault."""
        if len(self._failing) >= _WITNESSES:
            return SuspectedOutage(message)
        self._failing.add(object())
        return InfraError(message)

    async def _try(self, attempt: Callable[[], Awaitable[T]], tries: int) -> T:
        # Retries go first, so that a dead endpoint is found out by one call and not by all.
        await self._gate.enter(priority=tries)
        try:
            await self._until_welcome()
            began, probing = time.monotonic(), bool(self._dead)
            try:
                result = await attempt()
            except Halt as halt:
                self._halted = str(halt)
                raise
            except Transient as fault:
                self._gate.narrow(began)
                now = time.monotonic()
                # Even single attempts are too slow on an endpoint that hangs.
                rest = now - began if probing and fault.hung else fault.retry_after
                self._quiet_until = max(self._quiet_until, now + rest)
                raise
            self._dead = ""
            self._failing.clear()
            self._gate.widen()
            return result
        finally:
            self._gate.leave()

    async def _until_welcome(self) -> None:
        """A Retry-After holds back every call, not only the one that was told."""
        while not self._halted and (wait := self._quiet_until - time.monotonic()) > 0:
            if self._dead:
                raise Outage(f"{self._name}: not tried, as it keeps failing: {self._dead}")
            await asyncio.sleep(wait)
        if self._halted:
            raise Halt(self._halted)
