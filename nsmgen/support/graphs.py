"""Orders the nodes of a graph in which each node lists those that it needs."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from graphlib import TopologicalSorter
from heapq import heappop, heappush
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def components(needs: Mapping[Node, Iterable[Node]]) -> Iterator[list[Node]]:
    """The strongly connected components, each after those that it needs. Gabow's method."""
    path: list[Node] = []
    place: dict[Node, int] = {}  # on the path, or -1 once the node's group is complete
    heads: list[int] = []
    visits: list[tuple[int, Iterator[Node]]] = [(-1, iter(list(needs)))]
    while visits:
        own, waiting = visits[-1]
        if (node := next(waiting, None)) is None:
            visits.pop()
            if heads and heads[-1] == own:
                group, path[own:] = path[heads.pop() :], []
                place |= dict.fromkeys(group, -1)
                yield group
        elif node not in place:
            place[node] = len(path)
            heads.append(len(path))
            visits.append((len(path), iter(needs.get(node, ()))))
            path.append(node)
        else:
            while heads and 0 <= place[node] < heads[-1]:
                heads.pop()


def ranked_components(
    needs: Mapping[Node, Iterable[Node]], rank: Callable[[Node], int]
) -> Iterator[list[Node]]:
    """The same, but the lowest rank comes first wherever there is a choice."""
    groups = [sorted(group, key=rank) for group in components(needs)]
    number = {node: place for place, group in enumerate(groups) for node in group}
    sorter: TopologicalSorter[int] = TopologicalSorter()
    for node, others in needs.items():
        sorter.add(number[node], *(number[each] for each in others if number[each] != number[node]))
    sorter.prepare()
    ready: list[tuple[int, int, int]] = []
    for turn in range(len(groups)):
        for place in sorter.get_ready():
            heappush(ready, (rank(groups[place][0]), -turn, -place))
        place = -heappop(ready)[-1]
        yield groups[place]
        sorter.done(place)
