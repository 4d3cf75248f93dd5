"""A trainer hands its weights to an inference engine after every step."""

import multiprocessing
from multiprocessing.connection import Connection
from typing import Any

import torch

import ipccache


def make_model() -> Any:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    layers = [torch.nn.Linear(256, 256, dtype=torch.bfloat16) for _ in range(4)]
    return torch.nn.Sequential(*layers).to(device)


def engine(trainer: Connection) -> None:
    model = make_model()
    while token := trainer.recv_bytes():
        with ipccache.open(token) as weights:
            model.load_state_dict(weights)
    trainer.send(sum(weight.double().sum().item() for weight in model.parameters()))


def main() -> None:
    link, engines_end = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=engine, args=(engines_end,)).start()
    engines_end.close()

    model = make_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(5):
        optimizer.zero_grad()
        model(torch.randn_like(model[0].weight)).square().mean().backward()
        optimizer.step()

        loan = ipccache.share(model.state_dict(), expires=60)
        link.send_bytes(bytes(loan))
        loan.wait()  # The next step changes these very tensors.
        if not loan.finished:
            raise SystemExit(f"the engine did not take step {step}")

    link.send_bytes(b"")
    assert link.recv() == sum(weight.double().sum().item() for weight in model.parameters())
    print("the engine has the trainer's weights")


if __name__ == "__main__":
    main()
