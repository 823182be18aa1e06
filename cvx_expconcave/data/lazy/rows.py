"""Rows that live in Dask: each pass is one task for each chunk, and only summaries come back."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.lazy.parts import Parts, Resident
from cvx_expconcave.data.rows import Block, MemoryRows, Rows, Summary, block_rows
from cvx_expconcave.errors import DataError

_MOST_TAKEN_ENTRIES = 5_000_000  # 40 MB on the driver
_ALWAYS_TAKEN_ROWS = 10_000  # however wide they are, since leave-one-out is planned on nearly this many


class Chunk(NamedTuple):
    """Consecutive rows, validated, on a worker."""

    block: Block
    labels: Any  # a pandas index, or None where rows are known by position
    column_norms: Array
    fingerprint: Array  # shows whether a later read gave other values


def stack(pieces: Sequence[Any]) -> Any:
    """Arrays, sparse matrices or pandas objects, one below the other."""
    if len(pieces) == 1:
        return pieces[0]
    if isinstance(pieces[0], pd.Series | pd.DataFrame):
        return pd.concat(pieces)
    if isinstance(pieces[0], pd.Index):
        return pieces[0].append(list(pieces[1:]))
    if sparse.issparse(pieces[0]):
        return sparse.vstack(pieces, "csr")
    return (np.ma if any(map(np.ma.isMaskedArray, pieces)) else np).concatenate(pieces)


def stack_blocks(blocks: Sequence[Block]) -> Block:
    parts = ([getattr(block, field.name) for block in blocks] for field in fields(Block))
    return Block(*(stack(pieces) for pieces in parts if pieces[0] is not None))


def by_chunk(edges: Array, positions: Array) -> list[slice]:
    """Where each chunk's rows are among some ascending positions."""
    cuts = np.searchsorted(positions, edges).tolist()
    return list(map(slice, cuts, cuts[1:]))


def _pick(chunks: Parts, edges: Array, positions: Array, pick: Callable[[Chunk, Array], Any]) -> list[Any]:
    """Apply `pick` to the chunks that hold some of the ascending positions, and to their places in them."""
    spans = by_chunk(edges, positions)
    places = {k: positions[span] - edges[k] for k, span in enumerate(spans) if span.stop > span.start}
    return chunks.map(pick, places).compute(places)


@dataclass(eq=False, repr=False)
class DaskRows(Rows, Resident):
    """Chunk k has the rows from `edges[k]` to `edges[k + 1]`, and `sample` has every `sample_step`-th row."""

    chunks: Parts
    edges: Array
    column_norms: Array
    sample: Block
    sample_step: int

    def __post_init__(self) -> None:
        self.count, self.width = int(self.edges[-1]), len(self.column_norms)
        self.most_taken = max(_MOST_TAKEN_ENTRIES // self.width, _ALWAYS_TAKEN_ROWS)

    def outline(self) -> Any:
        return SimpleNamespace(count=self.count, width=self.width, column_norms=self.column_norms)

    def reduce(
        self,
        summarise: Callable[[Block], Summary],
        combine: Callable[[Any, Any], Any] = operator.add,
    ) -> Summary:
        def summarise_chunk(chunk: Chunk) -> Summary:
            pieces = chunk.block.pieces(block_rows(chunk.block.X))
            return functools.reduce(combine, (summarise(piece.weighted()) for piece in pieces))

        return self.chunks.map(summarise_chunk).reduce(combine)

    def take(self, positions: Array | slice = slice(None)) -> Block:
        wanted = range(self.count)[positions] if isinstance(positions, slice) else positions
        if len(wanted) > self.most_taken:
            raise DataError(
                f"this would bring {len(wanted):,} rows of Dask data to the driver, and the limit is "
                f"{self.most_taken:,}. The conic engine (which serves losses with kinks), to_cvxpy "
                "and leave_one_out(rows=...) need their rows in memory; call .compute() on the data first"
            )
        if not len(wanted):
            return self.sample.select(slice(0))
        distinct, order = np.unique(wanted, return_inverse=True)
        blocks = _pick(self.chunks, self.edges, distinct, lambda chunk, places: chunk.block.select(places))
        return stack_blocks(blocks).select(order)

    def without(self, position: int) -> "DaskRows":
        chunks = self.chunks.map(lambda chunk: chunk._replace(block=chunk.block.without(position)))
        return replace(self, chunks=chunks, sample=self.sample.without(position))

    def shifted(self, shift: Array) -> "DaskRows":
        chunks = self.chunks.map(lambda chunk: chunk._replace(block=chunk.block.shifted(shift)))
        rows = replace(self, chunks=chunks, sample=self.sample.shifted(shift))
        return replace(rows, column_norms=np.sqrt(rows.reduce(Block.squared_column_norms)))

    def thinned(self, step: int) -> MemoryRows:
        """From the sample that intake kept, so the step may be longer than the one asked for."""
        further = max(step // self.sample_step, 1)
        sample = self.sample.select(np.arange(0, len(self.sample.y), further))
        return MemoryRows(sample.with_weight(sample.weight * (further * self.sample_step)), self.column_norms)


@dataclass(frozen=True, eq=False)
class SomeLabels(Sequence[Any]):
    """The labels of the rows at some ascending positions, out of `length` rows."""

    length: int
    positions: Array
    labels: Any

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, positions: Any) -> Any:
        if not np.isin(positions, self.positions).all():
            raise KeyError("only the labels of the result's own rows were fetched")
        return self.labels[np.searchsorted(self.positions, positions)]


@dataclass(frozen=True, eq=False, repr=False)
class LazyLabels(Sequence[Any]):
    """The index of a Dask frame, read only where it is asked for. `empty` has its type and name."""

    chunks: Parts
    edges: Array
    empty: Any

    def __len__(self) -> int:
        return int(self.edges[-1])

    def __getitem__(self, positions: Any) -> Any:
        if isinstance(positions, slice) or not np.ndim(positions):
            positions = np.asarray(range(len(self))[positions], int)
        return self.fetch(positions)[positions]

    def __iter__(self) -> Iterator[Any]:
        for k in range(self.chunks.count):
            yield from self.chunks.map(lambda chunk: chunk.labels).compute([k])[0]

    def fetch(self, positions: Array) -> SomeLabels:
        distinct = np.unique(positions)
        found = _pick(self.chunks, self.edges, distinct, lambda chunk, places: chunk.labels[places])
        return SomeLabels(len(self), distinct, stack(found or [self.empty]))

    def matching(self, labels: list[Any]) -> SomeLabels:
        """The rows that have these labels; of a label that repeats, two in each chunk."""

        def find(chunk: Chunk) -> tuple[Array, Any]:
            places = pd.Series(chunk.labels.get_indexer_for(pd.Index(labels).unique()))
            places = places[places >= 0]
            kept = np.unique(places.groupby(chunk.labels[places].factorize()[0]).head(2))
            return chunk.block.position[kept], chunk.labels[kept]

        return SomeLabels(len(self), *map(stack, zip(*self.chunks.map(find).compute())))
