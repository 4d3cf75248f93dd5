"""A loader makes batches in another process, up to eight ahead of the trainer."""

import multiprocessing
from multiprocessing.connection import Connection

import torch

import ipccache

BATCHES, AHEAD = 200, 8


def loader(trainer: Connection) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    for index in range(BATCHES):
        for loan in ipccache.loans()[: 1 - AHEAD]:
            loan.wait()
        batch = {"index": index, "images": torch.full((64, 3, 32, 32), index, device=device)}
        # The batch is dropped at once, and its loan keeps it.
        trainer.send_bytes(bytes(ipccache.share(batch, expires=60)))
    for loan in ipccache.loans():  # A token is good only while its owner lives.
        loan.wait()


def main() -> None:
    link, loaders_end = multiprocessing.Pipe(duplex=False)
    multiprocessing.get_context("spawn").Process(target=loader, args=(loaders_end,)).start()
    loaders_end.close()

    wrong = torch.zeros(())
    for _ in range(BATCHES):
        with ipccache.open(link.recv_bytes()) as batch:
            wrong = wrong + (batch["images"] != batch["index"]).sum()
    assert wrong == 0
    print(f"{BATCHES} batches arrived whole")


if __name__ == "__main__":
    main()
