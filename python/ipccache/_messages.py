"""Cancels the loans in multiprocessing's messages that will never be read.

The program does not know of those loans, so nobody else would.
"""

from __future__ import annotations

import collections
import functools
import threading
from collections.abc import Iterable
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import Any

from ipccache import _native
from ipccache._error import Error


class _Pickling(threading.local):
    loans: list[_native.Loan] | None = None  # of the message that is being pickled
    last: Iterable[_native.Loan] = ()  # of the one before


_pickling = _Pickling()


def record(loan: _native.Loan) -> None:
    if _pickling.loans is not None:
        _pickling.loans.append(loan)


def _unopened(loan: _native.Loan) -> bool:
    try:
        return loan.tally()[0] > 0
    except Error:  # made before a fork
        return False


def _cancel(loans: Iterable[_native.Loan]) -> None:
    for loan in filter(_unopened, tuple(loans)):
        loan.cancel()


@functools.cache
def cancel_lost_loans() -> None:
    """A loan is lost if its message cannot be pickled, or if the other end of its pipe closes."""
    pickler: Any = ForkingPickler
    pipe: Any = Connection
    plain_dumps, plain_send, plain_receive = pickler.dumps.__func__, pipe.send, pipe._recv_bytes

    def dumps(kind: type, value: Any, protocol: int | None = None) -> Any:
        outer, loans = _pickling.loans, []  # type: ignore[var-annotated]
        _pickling.loans = loans
        try:
            return plain_dumps(kind, value, protocol)
        except BaseException:
            _cancel(loans)
            raise
        finally:
            _pickling.loans, _pickling.last = outer, loans

    def send(self: Any, obj: Any) -> None:
        sent = vars(self).setdefault("_ipccache_loans", collections.deque())
        while sent and not _unopened(sent[0]):
            sent.popleft()
        _pickling.last = ()
        try:
            plain_send(self, obj)
        except ConnectionError:
            _cancel([*sent, *_pickling.last])
            raise
        sent.extend(_pickling.last)

    def receive(self: Any, maxsize: int | None = None) -> Any:
        try:
            return plain_receive(self, maxsize)
        except (EOFError, ConnectionError):
            _cancel(vars(self).get("_ipccache_loans", ()))
            raise

    pickler.dumps, pipe.send, pipe._recv_bytes = classmethod(dumps), send, receive
