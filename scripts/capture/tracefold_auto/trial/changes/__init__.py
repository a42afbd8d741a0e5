"""One module per change. Their lines are printed in this order."""

from tracefold_auto.trial.changes.bf16 import Autocast
from tracefold_auto.trial.changes.channels_last import ChannelsLast
from tracefold_auto.trial.changes.compile import Compile
from tracefold_auto.trial.changes.graphs import Graphs
from tracefold_auto.trial.changes.loader import Loader
from tracefold_auto.trial.changes.optimizer import FusedOptimizer
from tracefold_auto.trial.changes.recomputation import NoRecomputation
from tracefold_auto.trial.changes.tf32 import Tf32

# Graphs looks at a model before Compile has compiled it.
CHANGES = [Tf32, Loader, ChannelsLast, NoRecomputation, Graphs, Compile, FusedOptimizer, Autocast]
