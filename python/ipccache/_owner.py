"""share() and its loans."""

from __future__ import annotations

from typing import Any

from ipccache import _native, _reaper
from ipccache._arguments import seconds, stream_handle, whole_number
from ipccache._error import Error
from ipccache._frameworks import describers
from ipccache._structure import flatten


class Loan:
    """Keeps the shared arrays alive until it ends, whether or not this object is kept.

    `bytes(loan)` is its token. It ends when each of its holders has finished or died, or was
    cancelled before it opened the token.
    """

    __module__ = "ipccache"
    __slots__ = ("_loan",)

    def __init__(self, loan: _native.Loan) -> None:
        self._loan = loan

    def __bytes__(self) -> bytes:
        return self._loan.token()

    def __reduce__(self) -> Any:
        raise Error("a loan stays with its owner; send bytes(loan)")

    def __repr__(self) -> str:
        counts = zip(("unopened", "holding", "finished", "died"), self._loan.tally())
        return f"<ipccache.Loan {', '.join(f'{count} {name}' for name, count in counts)}>"

    def wait(self, timeout: float | None = None) -> bool:
        """Waits until the loan has ended, and gives False if `timeout` seconds pass first.

        After True the holders' streams have finished with the arrays, and their writes show.
        """
        return self._loan.wait(seconds("timeout", timeout))

    def cancel(self) -> None:
        """Lets no more holders open the token. Those that have go on until they finish."""
        self._loan.cancel()

    @property
    def finished(self) -> int:
        """How many holders have returned it."""
        return self._loan.tally()[2]

    @property
    def died(self) -> int:
        """How many holders died or exited while they held it."""
        return self._loan.tally()[3]


def _is_array(kind: type) -> bool:
    return describers[kind] is not None


def share(
    value: Any, stream: Any = None, *, holders: int = 1, expires: float | None = None
) -> Loan:
    """Lends an array, or dicts, lists and tuples of them. It waits for no GPU and no holder.

    GPU arrays are not copied: leave them unchanged until the loan ends. Holders see them as they
    are after the work queued so far on `stream`, by default the framework's current one. Host
    arrays are copied before this returns.

    The token can be opened `holders` times. After `expires` seconds the loan cancels itself.
    """
    handle = None if stream is None else stream_handle(stream)
    count = holders if type(holders) is int else whole_number(holders)
    if count is None or not 1 <= count <= _native.MAX_HOLDERS:
        raise Error(f"holders must be a number from 1 to {_native.MAX_HOLDERS}, not {holders!r}")
    life = -1.0 if expires is None else seconds("expires", expires)
    _reaper.start()
    describe = describers[type(value)]
    if describe is not None:
        return Loan(_native.lend((describe(value, handle),), b"", handle, count, life))
    arrays, structure = flatten(value, _is_array)
    described = (describers[type(array)](array, handle) for array in arrays)
    return Loan(_native.lend(described, structure, handle, count, life))


def loans() -> list[Loan]:
    """This process's loans that have not ended, oldest first."""
    return [Loan(loan) for loan in _native.outstanding()]
