"""NumPy's arrays, the containers, and taking one framework's arrays in another."""

import collections
import enum
import gc
import random
import re
from pathlib import Path

import ml_dtypes
import numpy
import pytest
import torch
from sides import alone, passes, refused

import ipccache

RECORD = numpy.dtype([("a", "u1"), (("title", "b"), "<f8", (2,)), ("c", [("d", "S3")])], align=True)
DTYPES = [
    *"?bBhHiIqQefdgFDG",
    *(">i4", ">f8", "M8[ns]", "m8[s]", "S3", "U2", "V6", RECORD),
    *(ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.int4),
]


def test_every_dtype_arrives_with_its_bytes():
    def make():
        data = random.Random(1).randbytes
        return [numpy.frombuffer(data(6 * numpy.dtype(kind).itemsize), kind) for kind in DTYPES]

    def check(arrays):
        for array, wanted in zip(arrays, make(), strict=True):
            assert array.dtype == wanted.dtype and not array.flags.writeable
            assert array.view("u1").tobytes() == wanted.view("u1").tobytes()

    passes(None, make, check)


def test_views_keep_their_strides_and_their_overlap():
    def make():
        base, records = numpy.arange(60.0).reshape(3, 4, 5), numpy.ones(4, "u1,f4")
        views = base[::-1, 1:, ::-2], base.T, base[1], numpy.broadcast_to(base[0, 0], (7, 5))
        return [*views, records["f1"], base[:0], base[1, 1, 1, ...], numpy.float16(2)]

    def check(arrays):
        for array, wanted in zip(arrays, make(), strict=True):
            assert type(array) is type(wanted) and numpy.array_equal(array, wanted)
            assert array.strides == wanted.strides or not array.size
            assert array.flags.writeable == wanted.flags.writeable
        arrays[2][1, 1] = -1
        assert arrays[1][1, 1, 1] == arrays[6] == -1

    passes(None, make, check)


def test_a_tables_column_is_copied_without_the_rest():
    def shared_kib():
        return int(re.search(r"RssShmem:\s+(\d+)", Path("/proc/self/status").read_text())[1])

    def side():
        table = numpy.arange(4 << 20).reshape(4, 16, -1)
        views = [table[::-1, ::2, -3:], table[1, 1, :9], table[:, :, 1]]
        before = shared_kib()
        with ipccache.open(ipccache.share(views)) as arrived:
            assert all(map(numpy.array_equal, arrived, views))
        assert 0 < shared_kib() - before < table.nbytes // 1024 // 4

    alone(side)


def test_a_host_array_is_copied_before_share_returns():
    def side():
        array = numpy.ones(5)
        token = bytes(ipccache.share(array))
        array[:] = 0
        assert ipccache.open(token).value.sum() == 5

    alone(side)


def test_containers_and_plain_values_survive():
    point = collections.namedtuple("Point", "x y")
    level = enum.IntEnum("Level", "LOW HIGH")
    plain = {
        0: [None, True, -1, 2**70, 0.1, float("inf"), 'é\n"\ud800', b"\0\xff", (), {}, []],
        (1, "a"): point(1, [2]),
        None: collections.OrderedDict(b=1, a=2),
        "": level.HIGH,
        numpy.int64(7): 7,
    }

    def check(value):
        assert value["plain"] == plain and repr(value["plain"][0]) == repr(plain[0])
        assert value["plain"][1, "a"].y == [2] and list(value["plain"][None]) == ["b", "a"]
        assert type(value["arrays"]) is tuple
        assert [type(array) for array in value["arrays"]] == [numpy.ndarray, torch.Tensor]

    passes(None, lambda: {"plain": plain, "arrays": (numpy.ones(2), torch.ones(2))}, check)


def test_other_objects_are_refused():
    def side():
        cycle = []
        cycle.append(cycle)
        refused("INVALID", "hold themselves", ipccache.share, cycle)
        for value, cause in (
            ([{1}], r"builtins\.set"),
            (torch.nn.Linear(1, 1), "Linear"),
            ({torch.ones(1): 1}, "Tensor"),
            (numpy.array([None]), "pointers"),
            (numpy.array(["a"], numpy.dtypes.StringDType()), "pointers"),
            (numpy.ones(1, "u1,f4")[["f1", "f0"]], "repack_fields"),
            (torch.nn.LazyLinear(3).state_dict(), "uninitialized"),
            (numpy.ma.masked_array([1], [True]), "mask"),
        ):
            refused("UNSUPPORTED", cause, ipccache.share, value)

    alone(side)


@pytest.mark.parametrize("framework", ["numpy", " NumPy ", numpy], ids=repr)
def test_numpy_takes_pytorchs_tensors(framework):
    def check(array):
        assert array.dtype == ml_dtypes.bfloat16 and array.tolist() == [[0, 2], [1, 3]]

    tensor = torch.arange(4, dtype=torch.bfloat16).view(2, 2).T
    passes(None, lambda: tensor, check, framework=framework)


def test_any_framework_takes_an_array_by_dlpack():
    def check(array):
        assert (array.shape, array.strides, array.dtype) == ((3,), (16,), "int64")
        assert torch.from_dlpack(array).tolist() == numpy.from_dlpack(array).tolist() == [0, 2, 4]
        numpy.from_dlpack(array)[0] = 9
        assert torch.from_dlpack(array)[0] == 9
        with pytest.raises(BufferError):
            array.__dlpack__(copy=True)
        with ipccache.open(bytes(ipccache.share(array))) as again:
            assert type(again) is ipccache.Array and numpy.from_dlpack(again).tolist() == [9, 2, 4]
        array.__dlpack__()  # An unused capsule lets go of the mapping too.

    passes(None, lambda: numpy.arange(6)[::2], check, framework="dlpack")


def test_an_open_that_the_framework_refuses_loses_nothing():
    def side():
        for array, cause in (numpy.arange(4)[::-1], "stride"), (numpy.zeros(1, "M8[s]"), "dtype"):
            loan = ipccache.share([numpy.ones(1), array])
            refused("UNSUPPORTED", cause, ipccache.open, bytes(loan), framework="torch")
            gc.collect()
            assert not loan.wait(0)
            assert numpy.array_equal(ipccache.open(bytes(loan)).value[1], array)
        row = ipccache.share(numpy.ones((1, 3))[::-1])
        assert ipccache.open(row, framework="torch").value.sum() == 3
        token = bytes(ipccache.share(torch.tensor([1j]).conj()))
        refused("UNSUPPORTED", "resolve_conj", ipccache.open, token, framework="numpy")
        refused("INVALID", "one of torch", ipccache.open, token, framework="tensorflow")

    alone(side)
