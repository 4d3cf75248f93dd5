"""What arrives when PyTorch's tensors are shared."""

import collections
import random

import pytest
import torch
from sides import PATIENCE_S, alone, between, lend, passes, refused

import ipccache

DTYPES = sorted(
    {dtype for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)}
    - {torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4},
    key=str,
)


def noise(size, seed=0):
    return torch.randint(256, (size,), dtype=torch.uint8, generator=torch.manual_seed(seed))


def storage_of(tensor):
    return tensor.untyped_storage()._cdata


def test_every_dtype_arrives_with_its_bytes(rig):
    def make():
        return [rig.put(noise(96)).view(dtype).view(2, -1) for dtype in DTYPES]

    def check(tensors):
        assert {torch.bfloat16, torch.float8_e4m3fn, torch.complex32} < set(DTYPES)
        for tensor, dtype in zip(tensors, DTYPES, strict=True):
            assert (type(tensor), tensor.dtype, tensor.device) == (torch.Tensor, dtype, rig.device)
            assert torch.equal(tensor.view(torch.uint8).cpu(), noise(96).view(2, -1))

    passes(rig, make, check)


def random_view(base, chance):
    shape = [chance.choice((0, 1, 1, 2, 3, 3, 5, 5)) for _ in range(chance.randrange(5))]
    strides = [chance.randrange(20) for _ in shape]
    return base.as_strided(shape, strides, chance.randrange(600))


@pytest.mark.parametrize("tied", [False, True])
def test_views_keep_their_strides(rig, tied):
    def make(put=rig.put):
        chance, base = random.Random(1), put(torch.arange(1000.0))
        return [random_view(base if tied else put(base), chance) for _ in range(150)]

    def check(views):
        for view, wanted in zip(views, make(torch.clone), strict=True):
            assert (view.shape, view.stride()) == (wanted.shape, wanted.stride())
            assert torch.equal(view.cpu(), wanted) and view.device == rig.device
        filled = [view for view in views if view.numel()]
        assert len({storage_of(view) for view in filled}) == (1 if tied else len(filled))

    passes(rig, make, check)


def test_ties_survive(rig):
    def make():
        flat = rig.put(torch.arange(4096, dtype=torch.int32))
        head = flat[3:11]
        return head, head, flat[-5:], flat.view(torch.uint8)[13:20], rig.put(flat)

    def check(value):
        head, same, tail, raw, other = value
        assert head is same and tail.tolist() == [*range(4091, 4096)]
        assert storage_of(head) == storage_of(tail) == storage_of(raw) != storage_of(other)
        assert tail.storage_offset() - head.storage_offset() == 4088
        head[1] = -1
        assert raw.tolist() == [0, 0, 0, 255, 255, 255, 255] and other[4] == 4

    passes(rig, make, check)


def test_parameters_and_flags_survive(rig):
    def make():
        values = rig.put(torch.tensor([1 + 2j, 3 - 4j]))
        return {
            "trained": torch.nn.Parameter(rig.put(torch.ones(3))),
            "frozen": torch.nn.Parameter(rig.put(torch.arange(3)), requires_grad=False),
            "leaf": rig.put(torch.ones(2)).requires_grad_(),
            "conj": values.conj(),
            "neg": values.conj().imag,
            "0-d": rig.put(torch.tensor(7.5)),
        }

    def check(got):
        assert [type(tensor).__name__ for tensor in got.values()][:3] == [
            *("Parameter", "Parameter", "Tensor")
        ]
        assert [tensor.requires_grad for tensor in got.values()][:4] == [True, False, True, False]
        assert got["conj"].resolve_conj().tolist() == [1 - 2j, 3 + 4j]
        assert got["neg"].resolve_neg().tolist() == [-2, 4]
        assert got["0-d"].shape == () and got["0-d"].item() == 7.5
        (got["trained"] * 2).sum().backward()
        assert got["trained"].grad.tolist() == [2, 2, 2]

    passes(rig, make, check)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (5,)], ids=str)
def test_a_bare_tensor_arrives_bare(rig, shape):
    def check(tensor):
        assert tensor.device == rig.device and torch.equal(tensor.cpu(), torch.ones(shape))

    passes(rig, lambda: rig.put(torch.ones(shape)), check)


def test_a_state_dict_loads(rig):
    def model(seed):
        torch.manual_seed(seed)
        layers = torch.nn.Embedding(50, 8), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 50)
        layers[2].weight = layers[0].weight
        return torch.nn.Sequential(*layers).to(rig.device, torch.bfloat16)

    def check(state):
        mine, wanted = model(2), model(1).state_dict()
        assert type(state) is collections.OrderedDict and state._metadata == wanted._metadata
        assert list(state) == list(wanted)
        mine.load_state_dict(state)
        assert all(torch.equal(tensor, wanted[name]) for name, tensor in mine.state_dict().items())

    passes(rig, lambda: model(1).state_dict(), check)


def test_a_holders_writes_reach_device_memory_and_not_a_host_original(rig):
    def owner(link):
        tensor = rig.put(torch.ones(4))
        assert lend(link, tensor).wait(PATIENCE_S)
        assert tensor.tolist() == [1 if rig.name == "host" else 2] * 4

    def holder(link):
        with ipccache.open(link.recv_bytes()) as tensor:
            tensor.mul_(2)

    between(rig, owner, holder)


def test_a_tensor_that_is_given_another_storage_leaves_its_loan_whole(rig):
    def owner(link):
        weight = torch.nn.Parameter(rig.put(torch.ones(1000)))
        loan = ipccache.share(weight)
        weight.data = rig.put(torch.zeros(1000))
        others = [rig.put(torch.zeros(1000)) for _ in range(4)]
        link.send_bytes(bytes(loan))
        assert loan.wait(PATIENCE_S) and others

    def holder(link):
        with ipccache.open(link.recv_bytes()) as weight:
            assert weight.sum() == 1000

    between(rig, owner, holder)


def test_what_has_no_plain_memory_is_refused():
    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *arguments, **options):
            raise NotImplementedError

    def side():
        for tensor, cause in (
            (torch.eye(2).to_sparse(), "sparse"),
            (torch.eye(2).to_sparse_csr(), "sparse"),
            (torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]), "nested"),
            (torch.empty(2, device="meta"), "meta"),
            (torch.quantize_per_tensor(torch.ones(2), 1, 0, torch.qint8), "quantized"),
            (torch.Tensor._make_wrapper_subclass(Wrapper, (2,)), "Wrapper"),
        ):
            refused("UNSUPPORTED", cause, ipccache.share, {"ok": torch.ones(1), "not": tensor})
        emptied = torch.ones(100)[50:]
        emptied.untyped_storage().resize_(0)
        refused("INVALID", "no memory", ipccache.share, emptied)
        assert not ipccache.loans()

    alone(side)
