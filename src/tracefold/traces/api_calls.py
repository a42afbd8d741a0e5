"""What the calls of CUDA's runtime and driver, and of HIP, do."""

import re
from collections.abc import Sequence

import numpy as np

from tracefold.core.columns import Array
from tracefold.core.findings import counted
from tracefold.traces.model import Does

# The first that matches decides.
PATTERNS = {
    Does.LAUNCH_GRAPH: "GraphLaunch",
    Does.BEGIN_RECORDING: "BeginCapture",
    Does.END_RECORDING: "EndCapture",
    Does.OTHER: "Graph|Get[A-Z]",
    Does.LAUNCH: r"Launch\w*Kernel",
    Does.COPY: "Memcpy|Memset",
    Does.WAIT: "Synchronize",
    Does.ALLOCATE: "Malloc|Alloc|Free|HostRegister|Mem(Create|Release|Map|Unmap)",
}

# Among those that allocate.
OF_HOST_MEMORY, FREES = re.compile("Host"), re.compile("Free|Release|Unmap")

# Most calls are of these kinds, which return at once and need not be read.
IS_TRIVIAL = re.compile("Event(?!Synchronize)|Get[A-Z]|SetAttribute|(?<!Begin)(?<!End)Captur")

# The numbers that CUDA's runtime and its driver share.
ERRORS = {
    1: "an invalid value",
    2: "out of memory",
    209: "no kernel image for this GPU",
    222: "PTX that is too new for the driver",
    700: "an illegal memory access, which fails every later call",
    701: "too many resources asked for",
    710: "a failed assertion on the GPU, which fails every later call",
    719: "an exception on the GPU, which fails every later call",
}


def what_they_do(names: Sequence[str]) -> Array:
    found = (
        next((does for does, pattern in PATTERNS.items() if re.search(pattern, name)), Does.OTHER)
        for name in names
    )
    return np.fromiter(found, np.int8, len(names))


def failed_launches(count: int, error: int) -> str:
    meaning = f", {ERRORS[error]}" if error in ERRORS else ""
    return (
        f"{counted(count, 'launch', 'launches')} returned CUDA error {error}{meaning}. Run the "
        "program with CUDA_LAUNCH_BLOCKING=1 or under compute-sanitizer to find the cause."
    )


def unrecorded(launches: int, lacking: str) -> str:
    return (
        f"the trace holds {counted(launches, 'launch', 'launches')}, but no {lacking}: the "
        "profiler failed to record them. Likely causes: it is older than the GPU or the driver, "
        "another tool holds CUPTI, or the program was killed before the records were saved."
    )
