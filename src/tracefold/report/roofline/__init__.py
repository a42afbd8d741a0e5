"""The tables and figures of a roofline, whatever its source."""
