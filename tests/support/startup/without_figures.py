"""Has tracefold draw no roofline, which takes five times as long as the rest of a small report."""

import sys
from types import SimpleNamespace

for kind in ("roofline", "sweep"):
    module = SimpleNamespace(**{f"draw_{kind}": lambda *_: []})
    sys.modules[f"tracefold.efficiency.roofline.figures.{kind}"] = module
