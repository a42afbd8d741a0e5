"""Stands in for torch's compiler in a program that compiles nothing.

An optimizer and DDP import it only to hide from it, which doubles the time that a Python needs
before its first step.
"""

import sys
from types import ModuleType, SimpleNamespace

dynamo = sys.modules["torch._dynamo"] = ModuleType("torch._dynamo")
dynamo.disable = lambda function, *_, **__: function
dynamo.graph_break = lambda: None
dynamo.utils = SimpleNamespace(get_optimize_ddp_mode=lambda: "ddp_optimizer")
dynamo.trace_rules = SimpleNamespace(clear_lru_cache=lambda: None)
