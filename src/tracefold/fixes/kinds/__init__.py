"""One module per fix: `find` sees its cause and replays the change, and its class words it."""

from collections.abc import Callable, Iterator

from tracefold.fixes.kinds import (
    allocator,
    communication,
    copies,
    graphs,
    grid,
    host_work,
    imbalance,
    slow_link,
    stages,
    standstill,
    stragglers,
    syncs,
    transfers,
)
from tracefold.fixes.kinds.alignment import Alignment
from tracefold.fixes.kinds.attention import WrittenAttention
from tracefold.fixes.kinds.bf16 import MixedPrecision
from tracefold.fixes.kinds.channels_last import ChannelsLast
from tracefold.fixes.kinds.compile import Compile
from tracefold.fixes.kinds.kv_cache import NoKvCache
from tracefold.fixes.kinds.optimizer import UnfusedOptimizer
from tracefold.fixes.kinds.recomputation import Recomputation
from tracefold.fixes.kinds.tf32 import Tf32
from tracefold.fixes.opportunity import Opportunity
from tracefold.fixes.rewrite import Rewrite
from tracefold.fixes.search import Search

Find = Callable[[Search], Iterator[Opportunity]]

# No other fix is credited with what these gain.
CULPRITS: list[Find] = [stragglers.find, slow_link.find]
FIXES: list[Find] = [
    imbalance.find,
    stages.find,
    copies.find,
    transfers.find,
    communication.find,
    host_work.find,
    syncs.find,
    allocator.find,
    graphs.find,
    standstill.find,
    grid.find,
]
# These change which kernels run. Of several, each works on what those above it leave.
REWRITES: list[type[Rewrite]] = [
    Recomputation,
    NoKvCache,
    WrittenAttention,
    MixedPrecision,
    Tf32,
    Alignment,
    ChannelsLast,
    UnfusedOptimizer,
    Compile,
]
