"""Trains the history in `checkpoints/` and writes it there: `python -m experiments.ship`."""

from dataclasses import replace

from experiments.cifar10 import SHIPPED, Victim
from experiments.command import main
from experiments.histories import write_compact


def ship(victim: Victim) -> None:
    splits, history, _ = replace(victim, train=True).prepare()
    write_compact(history, splits, SHIPPED)


if __name__ == "__main__":
    main(ship, Victim)
