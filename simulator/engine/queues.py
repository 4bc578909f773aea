"""A heap, a sort, and a tree that finds the next waiting job that is small enough."""

from simulator.engine.state import NONE, cached, compiled, inlined
from simulator.model import Array

# Above any job's size, and below the infinity that marks an empty place in the tree.
ANY = 1e300
# So many new rows are sooner put in their places one by one.
_FEW = 16


@compiled
def push(heap: Array, size: int, key: float, item: float) -> None:
    at = size
    while at:
        parent = (at - 1) >> 1
        if heap[parent, 0] < key or (heap[parent, 0] == key and heap[parent, 1] < item):
            break
        heap[at, 0], heap[at, 1] = heap[parent, 0], heap[parent, 1]
        at = parent
    heap[at, 0], heap[at, 1] = key, item


@compiled
def pop(heap: Array, size: int) -> int:
    top, size = int(heap[0, 1]), size - 1
    key, item = heap[size, 0], heap[size, 1]
    at, child = 0, 1
    while child < size:
        if child + 1 < size:
            left, right = heap[child, 0], heap[child + 1, 0]
            child += (right < left) | ((right == left) & (heap[child + 1, 1] < heap[child, 1]))
        if key < heap[child, 0] or (key == heap[child, 0] and item < heap[child, 1]):
            break
        heap[at, 0], heap[at, 1] = heap[child, 0], heap[child, 1]
        at, child = child, 2 * child + 1
    heap[at, 0], heap[at, 1] = key, item
    return top


@compiled
def put(tree: Array, rank: int, first: float, second: float, third: float, age: float) -> None:
    """Set a job's three sizes, and a pod's index. Each branch holds the least of each below it."""
    at = (len(tree) >> 1) + rank
    while at:
        same = tree[at, 0] == first and tree[at, 1] == second
        if same and tree[at, 2] == third and tree[at, 3] == age:
            return
        tree[at, 0], tree[at, 1], tree[at, 2], tree[at, 3] = first, second, third, age
        first, second = min(first, tree[at ^ 1, 0]), min(second, tree[at ^ 1, 1])
        third, age = min(third, tree[at ^ 1, 2]), min(age, tree[at ^ 1, 3])
        at >>= 1


@inlined
def after(at: int) -> int:
    """The next branch to the right, or 1 if there is none."""
    while at & 1:
        at >>= 1
    return at + 1


@compiled
def find(tree: Array, rank: int, first: float, second: float, third: float, small: float) -> int:
    """The next rank within the three sizes. If its first is `small`, its third does not matter."""
    leaves = len(tree) >> 1
    if rank >= leaves or tree[1, 0] > first:
        return NONE
    at = leaves + rank
    while True:
        within = tree[at, 0] <= first and tree[at, 1] <= second
        if within and (tree[at, 2] <= third or tree[at, 0] <= small):
            if at >= leaves:
                return at - leaves
            at *= 2
            continue
        at = after(at)
        if at == 1:
            return NONE


@cached
def waiting(tree: Array, rank: int, ranks: Array) -> int:
    """Write the ranks in use from this one on, and count them."""
    count, rank = 0, find(tree, rank, ANY, ANY, ANY, ANY)
    while rank != NONE:
        ranks[count] = rank
        count, rank = count + 1, find(tree, rank + 1, ANY, ANY, ANY, ANY)
    return count


@cached
def refill(tree: Array, ranks: Array, sizes: Array) -> None:
    for at in range(len(ranks)):
        put(tree, ranks[at], sizes[at, 0], sizes[at, 1], sizes[at, 2], sizes[at, 3])


@compiled
def sort(rows: Array, first: int, last: int, known: int) -> None:
    """Shell sort, by key and then item. The rows before `known` are in order already."""
    gap = 1
    while last - known > _FEW and 9 * gap < last - first:
        gap = 3 * gap + 1
    start = known if gap == 1 else first
    while gap:
        for index in range(max(start, first + gap), last):
            key, item, at = rows[index, 0], rows[index, 1], index
            while at >= first + gap:
                above, other = rows[at - gap, 0], rows[at - gap, 1]
                if above < key or (above == key and other < item):
                    break
                rows[at, 0], rows[at, 1] = above, other
                at -= gap
            rows[at, 0], rows[at, 1] = key, item
        gap //= 3
