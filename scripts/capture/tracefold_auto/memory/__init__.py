"""Records what fills the GPU: the allocator's history over steps that nothing times.

Each process writes `memory/rank<rank>.<pid>.gz` in the capture. tracefold.memory.stored reads it.
"""
