"""Tokens that are cut, damaged or oversized, and the format itself."""

import collections
import pickle
import random
import struct

import numpy
import torch
import xxhash
from sides import alone, refused

import ipccache

HEADER = 24


def sample():
    base = torch.arange(12.0)
    state = collections.OrderedDict(a=base[2:].view(2, 5), b=torch.nn.Parameter(base[:4]))
    return {"state": state, 1: (numpy.ones((2, 2), "u1,f4")[::-1], numpy.int8(1), b"x", 0.5)}


def sealed(token):
    """With the size and the checksum of docs/formats.md."""
    start, body = bytes(token[:8]), bytes(token[HEADER:])
    checksum = xxhash.xxh3_64_intdigest(body, seed=int.from_bytes(start, "little"))
    return start + struct.pack("<QQ", len(token), checksum) + body


def test_every_cut_and_every_changed_byte_is_refused_and_costs_nothing():
    def side():
        token = bytes(ipccache.share(sample()))
        refused("INVALID", "empty", ipccache.open, b"")
        for size in range(1, len(token)):
            refused("INVALID", f"cut short: it has {size} bytes", ipccache.open, token[:size])
        for index in range(len(token)):
            changed = bytearray(token)
            changed[index] ^= 1 << index % 8
            status = "VERSION" if index in (4, 5) else "INVALID"
            refused(status, "token", ipccache.open, changed)
        refused("INVALID", "oversized", ipccache.open, token + b"\n")
        refused("INVALID", "oversized", ipccache.open, token + bytes(256 << 20))
        refused("INVALID", "no token", ipccache.open, pickle.dumps(torch.ones(1)))
        assert ipccache.open(token).value["state"]["a"].sum() == 65

    alone(side)


def test_too_much_for_one_token_is_refused():
    def side():
        refused("INVALID", "share less", ipccache.share, [numpy.ones(1), "x" * (256 << 20)])
        assert not ipccache.loans()

    alone(side)


def touch(value):
    if isinstance(value, (torch.Tensor, numpy.ndarray)) and 0 < numpy.prod(value.shape) < 1000:
        value.clone() if isinstance(value, torch.Tensor) else value.copy()
    elif isinstance(value, (dict, list, tuple)):
        for inner in value.values() if isinstance(value, dict) else value:
            touch(inner)


def test_damage_under_a_right_checksum_gives_arrays_or_an_error():
    def side():
        chance, outcomes = random.Random(1), collections.Counter()
        for _ in range(6000):
            loan = ipccache.share(sample())
            token = bytearray(bytes(loan))
            for _ in range(chance.choice((1, 1, 2))):
                index = chance.randrange(HEADER, len(token))
                token[index] = chance.choice((token[chance.randrange(len(token))], 0, 1, 255))
            try:
                with ipccache.open(sealed(token)) as value:
                    touch(value)
                outcomes["opened"] += 1
            except ipccache.Error as error:
                outcomes[str(error)[:30]] += 1
            loan.cancel()
        assert outcomes["opened"] > 100 and len(outcomes) > 10

    alone(side)


def test_a_token_cannot_name_a_dtype_of_pointers():
    def side():
        token = bytes(ipccache.share(numpy.ones(1)))
        assert b'"float64"' in token
        refused("INVALID", "dtype", ipccache.open, sealed(token.replace(b"float64", b"object_")))

    alone(side)


def test_a_later_minor_version_may_add_bytes():
    def side():
        token = bytes(ipccache.share(numpy.ones(2)))
        refused("INVALID", "left over", ipccache.open, sealed(token + b"more"))
        assert ipccache.open(sealed(token[:6] + b"\1\0" + token[8:] + b"more")).value.sum() == 2

    alone(side)


def test_the_released_layout():
    def text(content):
        return struct.pack("<I", len(content)) + content

    def side():
        token = bytes(ipccache.share({"w": torch.ones(2, 3, dtype=torch.bfloat16), 5: (None,)}))
        table, memory = token[28:188], token[232:392]  # descriptors, which are random
        assert table[:4] == memory[:4] == b"IPCd"
        assert token == sealed(
            b"IPCt\1\0\0\0"
            + bytes(16)
            + text(table)
            + struct.pack("<QI II I", 1, 1, 1, 0, 0)  # serial, places; slots; fences
            + struct.pack("<I IQ", 1, 0, 12)
            + text(memory)
            + struct.pack("<I IQQ", 1, 0, 0, 12)
            + struct.pack("<I II", 1, 0, 2)
            + text(b'["torch",1,"bfloat16",2,[]]')
            + struct.pack("<I IIQI", 1, 0, 0, 0, 2)
            + struct.pack("<I qqqq", 2, 2, 6, 3, 2)
            + text(b'["dict",[0,["tuple",[["scalar",null]]]],["w",["scalar",5]]]')
        )

    alone(side)


def test_the_released_texts_are_written_and_read():
    containers = (
        b'["ordered",[0,["list",[1,["bytes","eA=="]]],["namedtuple",[["scalar",0.5]],"Point",["x"]]]'
        b',["a","b",["tuple",[["scalar",true]]]],["dict",[["scalar",1]],["version"]]]'
    )
    labels = (
        b'["torch",1,"complex64",8,["parameter","requires_grad","conj"]]',
        b'["numpy",1,"int8",1,["read-only"]]',
    )

    def side():
        point = collections.namedtuple("Point", "x")(0.5)
        weight = torch.nn.Parameter(torch.tensor([1j]).conj())
        fixed = numpy.frombuffer(b"\7", "i1")
        state = collections.OrderedDict({"a": weight, "b": [fixed, b"x"], (True,): point})
        state._metadata = {"version": 1}
        token = bytes(ipccache.share(state))
        assert token.endswith(containers) and all(label in token for label in labels)

        found = ipccache.open(token).value
        assert found._metadata == {"version": 1} and found[True,].x == 0.5
        assert found["a"].requires_grad and found["a"].item() == -1j
        assert found["b"][1] == b"x" and not found["b"][0].flags.writeable

    alone(side)
