"""The failures that users see as one message, without a traceback."""

import io
import sys
from collections.abc import Callable

GATE_FAILED = 1
BAD_INPUT = 2


class InputError(Exception):
    """Bad input. The message names the file, the cause and, where there is one, the remedy."""


def exit_status(command: Callable[[], int]) -> int:
    """Run a command, turning bad input and refused file operations into a message."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal's encoding may lack µ
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return command()
    except (InputError, OSError) as error:
        return explain(error)


def explain(error: Exception) -> int:
    """Print the message, and return the exit status that goes with it."""
    print(f"tracefold: error: {error}", file=sys.stderr)
    return BAD_INPUT
