"""Waiting requests, indexed by shape so that a pass visits each shape and not each job."""

import bisect
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter

from app.domain.hosts import Shape
from app.domain.names import Ref
from app.domain.units import Micros

_order = attrgetter("order")


@dataclass(frozen=True, slots=True)
class Request:
    ref: Ref
    name: str
    account: str
    shape: Shape
    priority: int
    create_time: Micros

    @property
    def order(self) -> tuple[int, Micros, Ref]:
        return -self.priority, self.create_time, self.ref


class Queue:
    def __init__(self, requests: Iterable[Request] = ()) -> None:
        self._lines: dict[Shape, list[Request]] = {}
        self._requests: dict[Ref, Request] = {}
        self.waiting_per_account: Counter[str] = Counter()
        for request in sorted(requests, key=_order):
            self._index(request).append(request)

    def __len__(self) -> int:
        return len(self._requests)

    def lines(self) -> Iterable[Sequence[Request]]:
        """For each shape, its requests in order."""
        return self._lines.values()

    def put(self, request: Request) -> None:
        self.discard(request.ref)
        bisect.insort(self._index(request), request, key=_order)

    def discard(self, ref: Ref) -> None:
        if (request := self._requests.pop(ref, None)) is None:
            return
        self.waiting_per_account[request.account] -= 1
        line = self._lines[request.shape]
        del line[bisect.bisect_left(line, request.order, key=_order)]
        if not line:
            del self._lines[request.shape]

    def count_ahead(self, request: Request) -> int:
        """How many requests come before this one in its pool, or on its node."""
        place = request.shape.pool, request.shape.node_id
        return sum(
            bisect.bisect_left(line, request.order, key=_order)
            for shape, line in self._lines.items()
            if (shape.pool, shape.node_id) == place
        )

    def _index(self, request: Request) -> list[Request]:
        self._requests[request.ref] = request
        self.waiting_per_account[request.account] += 1
        return self._lines.setdefault(request.shape, [])
