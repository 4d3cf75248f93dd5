"""ipccache.torch.install(), under programs that know nothing else of this package."""

import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
import torch.multiprocessing
from sides import FORK, PATIENCE_S, alone, between, die, hang_up, refused, until

import ipccache
import ipccache.torch


def install(rig):
    ipccache.torch.install(host=rig.name != "gpu")


def test_a_pipe_carries_loans_that_end_when_their_tensors_are_dropped(rig):
    def owner(link):
        install(rig)
        flat = rig.put(torch.arange(12.0))
        weight = torch.nn.Parameter(rig.put(torch.ones(2, dtype=torch.bfloat16)))
        others = torch.empty(1, device="meta"), flat[:0].clone()
        link.send(
            (flat[2:8].view(2, 3).T, flat[7:], weight, rig.put(torch.tensor(1j)).conj(), others)
        )
        link.recv()
        assert len(ipccache.loans()) >= 3
        link.send(None)
        until(lambda: not ipccache.loans())

    def holder(link):
        view, tail, weight, conj, others = link.recv()
        assert view.tolist() == [[2, 5], [3, 6], [4, 7]] and view.device == rig.device
        assert view.untyped_storage() is tail.untyped_storage() and tail.storage_offset() == 7
        assert type(weight) is torch.nn.Parameter and weight.requires_grad
        assert weight.dtype == torch.bfloat16 and conj.resolve_conj().item() == -1j
        assert others[0].is_meta and others[1].device == rig.device
        link.send(None)
        link.recv()
        del view, tail, weight, conj, others
        hang_up(link)

    between(rig, owner, holder)


def test_a_pickle_names_the_released_functions_and_arguments():
    def side():
        ipccache.torch.install(host=True)
        tensor = torch.arange(6.0)
        message = bytes(ForkingPickler.dumps(tensor))
        assert all(
            n in message for n in (b"ipccache.torch", b"_rebuild_tensor", b"_rebuild_storage")
        )
        storage = ipccache.torch._rebuild_storage(bytes(ipccache.loans()[0]))
        found = ipccache.torch._rebuild_tensor(storage, torch.float32, (1, (2,), (3,)), ("neg",))
        assert found.tolist() == [-1, -4]

    alone(side)


def test_a_queue_carries_batches_that_are_dropped_at_once(rig):
    queue = torch.multiprocessing.get_context("fork").Queue(16)

    def owner(link):
        install(rig)
        install(rig)
        for index in range(300):
            queue.put({"x": rig.put(torch.full((5000,), index))})
        link.recv()
        until(lambda: not ipccache.loans())

    def holder(link):
        assert all((queue.get(timeout=PATIENCE_S)["x"] == index).all() for index in range(300))
        assert ipccache.stats()["misses"] > 0
        link.send(None)
        hang_up(link)

    between(rig, owner, holder)


def test_a_sparse_tensor_goes_as_its_parts():
    def owner(link):
        ipccache.torch.install(host=True)
        link.send(torch.eye(2).to_sparse())
        link.recv()

    def holder(link):
        assert torch.equal(link.recv().to_dense(), torch.eye(2))
        link.send(None)

    between(None, owner, holder)


@pytest.mark.parametrize("host", [False, True])
def test_cpu_tensors_that_a_program_shares_stay_shared(host):
    def owner(link):
        ipccache.torch.install(host=host)
        tensor = torch.zeros(1).share_memory_() if host else torch.zeros(1)
        link.send(tensor)
        link.recv()
        assert tensor.item() == 1 and not ipccache.loans()

    def holder(link):
        link.send(link.recv().add_(1).item())

    between(None, owner, holder)


@pytest.mark.parametrize("noticed_by", ["send", "recv"])
def test_a_dead_receivers_unread_tensors_are_freed(rig, noticed_by):
    def owner(link):
        install(rig)
        with pytest.raises((ConnectionError, EOFError)):
            for _ in range(5):
                link.send(rig.put(torch.ones(9)))
            while noticed_by == "send":
                link.send(rig.put(torch.ones(9)))
            link.recv()
        until(lambda: not ipccache.loans())

    def holder(link):
        held = link.recv()
        assert link.poll(PATIENCE_S) and held.sum() == 9
        die()

    between(rig, owner, holder, killed=[holder])


def test_a_pickle_of_device_memory_loads_again_as_pytorchs_does(rig):
    def owner(link):
        install(rig)
        tensor = rig.put(torch.ones(9))
        link.send_bytes(ForkingPickler.dumps(tensor))
        link.recv()

    def holder(link):
        message = link.recv_bytes()
        assert pickle.loads(message).sum() == 9
        if rig.name == "host":
            refused("STALE", "opened already", pickle.loads, message)
        else:
            assert pickle.loads(message).sum() == 9
        link.send(None)

    between(rig, owner, holder)


def test_tensors_that_nobody_takes_from_a_queue_expire(rig):
    def side():
        ipccache.torch.install(host=True, expires=0.01)
        queue = FORK.SimpleQueue()
        for _ in range(2):  # in the same slot
            queue.put(rig.put(torch.ones(9)))
            until(lambda: not ipccache.loans())
        for _ in range(2):
            refused("STALE", "expired", queue.get)

    alone(side, rig)


def test_a_message_that_cannot_be_pickled_leaves_no_loan():
    def side():
        ipccache.torch.install(host=True)
        with pytest.raises(Exception, match=r"ickle|local object"):
            FORK.Pipe()[0].send([torch.ones(1), lambda: None])
        with pytest.raises(RuntimeError, match="non-leaf"):
            FORK.Pipe()[0].send(torch.ones(1, requires_grad=True) * 2)
        assert not ipccache.loans()

    alone(side)


def test_a_data_loader_works():
    def side():
        ipccache.torch.install(host=True)
        data = [torch.full((100,), index) for index in range(40)]
        options = {"num_workers": 2, "collate_fn": torch.stack, "multiprocessing_context": "fork"}
        batches = list(torch.utils.data.DataLoader(data, 4, **options))
        assert torch.equal(torch.cat(batches), torch.stack(data)) and ipccache.stats()["misses"]

    alone(side)
