"""Readers: each turns one trace format into the columns of `events.Trace`."""
