"""What happens when the program records or replays a CUDA graph."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tracefold_auto.annotator import After, Annotator


class GraphCalls:
    def __init__(self, annotator: Annotator) -> None:
        self.annotator = annotator
        self.graphs: weakref.WeakKeyDictionary[Any, list[Callable[[], None]]]
        self.graphs = weakref.WeakKeyDictionary()

    def recording(self, graph: object, *_: Any, **__: Any) -> After:
        annotator, here, window = self.annotator, self.annotator.here, self.annotator.window
        if here.place is None and not here.compiled:
            annotator.tell_steps(annotator.steps.loop_ended)
        here.recording = self.graphs[graph] = []
        annotator.memory.graph_begins()
        if window and not window.is_open:
            if window.is_taken or not annotator.status.order["traced"]:
                return None
            annotator.tapes.begin(graph, here.open_texts())
            annotator.is_asleep = False
        return annotator.locked(annotator.counting.graph_begins)

    def recorded(self, *_: Any, **__: Any) -> After:
        annotator = self.annotator
        annotator.here.recording = None
        annotator.locked(annotator.counting.graph_ends)()

        def after() -> None:
            annotator.tapes.end()  # A stream that is being recorded forbids much.
            annotator.memory.graph_ends()

        return after

    def replay(self, graph: object) -> After:
        """A replay counts as the calls that were recorded."""
        annotator, here, window = self.annotator, self.annotator.here, self.annotator.window
        if window and window.is_open:
            annotator.tapes.is_needed(graph)
        if here.place is not None or here.compiled:
            return None
        for event in self.graphs.get(graph, ()):
            annotator.has_update_edge &= getattr(event, "func", None) != annotator.steps.updated
            annotator.tell_steps(event)
        return annotator.call_ends
