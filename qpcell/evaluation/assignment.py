"""One-to-one pairing of two sets, given only the pairs that are allowed."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, dijkstra

from qpcell.objects.ragged import offsets_of

Indices = NDArray[np.int64]

_DENSE_CELLS = 20_000
"""Up to this size, a full matrix of the contested pairs is quicker than the rounds of the sparse method."""

_STEP = 1e-13
"""Added to every move, as a share of the largest gain, so that ties go to the shortest chain."""


def first_come(left: Indices, right: Indices, order: Indices) -> Indices:
    """Go through the pairs in `order`, and return the indices of those whose two ends were both still free."""
    left_taken, right_taken = bytearray(left.max(initial=0) + 1), bytearray(right.max(initial=0) + 1)
    chosen = []
    for pair, one, other in zip(order.tolist(), left[order].tolist(), right[order].tolist(), strict=True):
        if not (left_taken[one] or right_taken[other]):
            left_taken[one] = right_taken[other] = True
            chosen.append(pair)
    return np.sort(np.array(chosen, np.int64))


def best_total(left: Indices, right: Indices, gains: NDArray[np.float64]) -> Indices:
    """Return the indices of the one-to-one pairs whose positive `gains` have the greatest sum."""
    chosen = (np.bincount(left)[left] == 1) & (np.bincount(right)[right] == 1)
    contested = np.flatnonzero(~chosen)
    if len(contested):
        rows, columns = (np.unique(side[contested], return_inverse=True)[1] for side in (left, right))
        solve = _dense_partners if rows.max() * columns.max() < _DENSE_CELLS else _sparse_partners
        chosen[contested] = solve(rows, columns, gains[contested])[rows] == columns
    return np.flatnonzero(chosen)


def _dense_partners(left: Indices, right: Indices, gains: NDArray[np.float64]) -> Indices:
    matrix, partners = np.zeros((left.max() + 1, right.max() + 1)), np.full(left.max() + 1, -1)
    matrix[left, right] = gains
    rows, columns = linear_sum_assignment(matrix, maximize=True)
    partners[rows] = columns
    return partners


def _sparse_partners(left: Indices, right: Indices, gains: NDArray[np.float64]) -> Indices:
    """The Hungarian method, with one search per round for the augmenting paths of all waiting rows.

    SciPy's sparse solver takes quadratic time on a cluster, and in crowded tissue the whole slide is one cluster.
    """
    market = _Market.of(left, right, gains)
    while (market.held[market.row] < 0).any():
        market.drop_settled_rows()
        market.seat_waiting_rows()
    return market.held


@dataclass
class _Market:
    """Rows that bid for columns. A row holds the column it values most at today's prices, and a free column costs 0."""

    row: Indices
    column: Indices
    gain: NDArray[np.float64]
    """With `row` and `column`, the pairs still in play: by row, and within a row by falling gain."""
    price: NDArray[np.float64]
    owner: Indices
    """Each column's row, or -1."""
    held: Indices
    """Each row's column, or -1 while it waits."""

    @classmethod
    def of(cls, left: Indices, right: Indices, gains: NDArray[np.float64]) -> "_Market":
        # Each row also gets a column of its own that gains nothing: to take it is to stay unpaired.
        spare = np.arange(left.max() + 1)
        row, column = np.concatenate([left, spare]), np.concatenate([right, spare + right.max() + 1])
        gain = np.concatenate([gains / gains.max(), np.zeros(len(spare))])
        order = np.argsort(row - 1j * gain, kind="stable")
        columns = column.max() + 1
        return cls(
            row[order], column[order], gain[order], np.zeros(columns), np.full(columns, -1), np.full(len(spare), -1)
        )

    def drop_settled_rows(self) -> None:
        """Prices only rise, so a row that no waiting row can displace now is settled for good."""
        if (self.held < 0).all():
            return
        rows, moves, _ = self._moves()
        live = np.zeros(len(self.held), bool)
        live[rows[breadth_first_order(moves, len(rows), return_predecessors=False)[1:]]] = True
        self._keep(live[self.row])

    def seat_waiting_rows(self) -> None:
        """Raise prices until each row's cheapest chain of moves to a free column costs nothing, then make the moves."""
        rows, moves, way_out = self._moves()
        cost, displaced = dijkstra(moves.T, indices=len(rows), return_predecessors=True)
        before = self.held[rows]
        self.price[before[before >= 0]] += cost[:-1][before >= 0]
        movers = _separate_chains(np.flatnonzero(before < 0), displaced, way_out)
        after = np.where(displaced[movers] == len(rows), way_out[movers], before.take(displaced[movers], mode="clip"))
        self.held[rows[movers]], self.owner[after] = after, rows[movers]
        self._keep((self.gain >= self.price[self.column]) | (self.held[self.row] == self.column))

    def _keep(self, pairs: NDArray[np.bool_]) -> None:
        self.row, self.column, self.gain = self.row[pairs], self.column[pairs], self.gain[pairs]

    def _moves(self) -> tuple[Indices, csr_array, Indices]:
        """Return the rows in play, a graph of what each loses by taking another's column, and its best free column.

        The graph's last node stands for the free columns, and leads on to the waiting rows.
        """
        first = np.diff(self.row, prepend=-1) > 0
        rows, node = self.row[first], np.cumsum(first) - 1
        value, rival = self.gain - self.price[self.column], self.owner[self.column]
        loss = np.maximum.reduceat(value, np.flatnonzero(first))[node] - value + _STEP
        free = np.flatnonzero(rival < 0)
        best_free = free[np.diff(node[free], prepend=-1) > 0]
        way_out = np.full(len(rows), -1)
        way_out[node[best_free]] = self.column[best_free]
        usable = (rival >= 0) & (rival != self.row)
        usable[best_free] = True
        node_of = np.full(len(self.held) + 1, len(rows), np.int32)
        node_of[rows] = np.arange(len(rows))
        waiting = np.flatnonzero(self.held[rows] < 0).astype(np.int32)
        counts = np.append(np.bincount(node[usable], minlength=len(rows)), len(waiting))
        edges = np.append(loss[usable], np.ones(len(waiting))), np.append(node_of[rival[usable]], waiting)
        return rows, csr_array((*edges, offsets_of(counts).astype(np.int32)), shape=(len(counts),) * 2), way_out


def _separate_chains(starts: Indices, displaced: Indices, way_out: Indices) -> Indices:
    """Return the nodes on one chain to each free column. Chains that end apart share no node."""
    nodes, chains = [], []
    node, chain, end = starts, np.arange(len(starts)), np.empty(len(starts), np.int64)
    while len(node):
        nodes.append(node)
        chains.append(chain)
        end[chain] = way_out[node]
        going = displaced[node] < len(way_out)
        node, chain = displaced[node[going]], chain[going]
    wins = np.zeros(len(starts), bool)
    wins[np.unique(end, return_index=True)[1]] = True
    return np.concatenate(nodes)[wins[np.concatenate(chains)]]
