"""Lends tensors to other processes: no copy, no wait, and safe when either process dies.

    loan = ipccache.share(state_dict)       # in the owner
    send(bytes(loan))                       # by any transport

    with ipccache.open(token) as state:     # in a holder
        model.load_state_dict(state)

It takes the arrays of PyTorch, CuPy, JAX and NumPy, and any others that have DLPack.
"""

from ipccache import _native
from ipccache._array import Array
from ipccache._cache import reclaim, stats, trim
from ipccache._error import Error
from ipccache._holder import Borrowed, open
from ipccache._owner import Loan, loans, share

__all__ = [
    "Array",
    "Borrowed",
    "Error",
    "Loan",
    "loans",
    "open",
    "reclaim",
    "share",
    "stats",
    "trim",
]
__version__: str = _native.version()
