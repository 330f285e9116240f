"""A store of bounded size for chains of any length."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mogp.inference.mcmc.target import Arrays


@dataclass(frozen=True)
class Store:
    """Keeps every `stride`-th item. When it overflows it drops every other one, and doubles the stride."""

    capacity: int  # items of each chain
    stride: int = 1
    offered: int = 0
    blocks: tuple[Arrays, ...] = ()  # [chain, item, ...] each

    def __len__(self) -> int:
        return self.offered // self.stride

    @property
    def wants_next(self) -> bool:
        return (self.offered + 1) % self.stride == 0

    def skipped(self, count: int = 1) -> Self:
        return replace(self, offered=self.offered + count)

    def offer(self, block: Arrays) -> Self:
        kept = _every(block, (-self.offered - 1) % self.stride, self.stride)
        store = self.skipped(next(iter(block.values())).shape[1])
        if len(store) > len(self):
            store = replace(store, blocks=(*self.blocks, kept))
        while len(store) > store.capacity:
            store = replace(store, stride=2 * store.stride, blocks=(_every(store.joined(), 1, 2),))
        return store

    def joined(self) -> Arrays:
        return {name: np.concatenate([block[name] for block in self.blocks], 1) for name in self.blocks[0]}

    def compacted(self) -> Self:
        """In one block, which is quicker to save."""
        return replace(self, blocks=(self.joined(),))


def _every(block: Arrays, first: int, stride: int) -> Arrays:
    return {name: values[:, first::stride].copy() for name, values in block.items()}
