"""Run Composable Kernel's profiler on a convolution, and keep the command with its output."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import uuid
from pathlib import Path
from typing import Any

from gpu_sweep.request import Case

DTYPE_CODES = {
    "fwd": {"fp32": 0, "fp16": 1, "bf16": 2, "int8": 3, "fp8": 4, "tf32": 8},
    "bwd_data": {"fp32": 0, "fp16": 1, "bf16": 2},
    # Its code 2 is bf16 with fp32 weights, and its 3 is not int8.
    "bwd_weight": {"fp32": 0, "fp16": 1, "int8": 4, "bf16": 5},
}
LAYOUT_CODES = {"channels_last": 1, "channels_first": 3}
_NO_VERIFY_RANDOM_QUIET_TIMED = ["0", "1", "0", "1"]


def find(program: str) -> str | None:
    rocm = Path(os.environ.get("ROCM_PATH", "/opt/rocm"))
    return shutil.which(program) or shutil.which(program, path=rocm / "bin")


def gpu_name() -> str:
    """For a Python whose torch cannot see the GPU that ckProfiler uses."""
    if rocminfo := find("rocminfo"):
        listing = subprocess.run([rocminfo], capture_output=True, text=True).stdout
        for agent in re.split(r"^Agent \d+", listing, flags=re.MULTILINE):
            name = re.search(r"Marketing Name:[ \t]*(\S.*)", agent)
            if name and re.search(r"Device Type:\s*GPU", agent):
                return name[1].strip()
    return f"unknown GPU of {platform.node()}"


def command_forms(case: Case) -> list[list[str]]:
    """The arguments for newer builds, then for older ones, which lack `index` or `splitK`."""
    operation, shape = case["operation"], case["shape"].split()
    layout = LAYOUT_CODES[case["layout"]] + (operation == "bwd_weight")
    head = [f"grouped_conv_{operation}", str(DTYPE_CODES[operation][case["dtype"]]), str(layout)]
    tail = [*_NO_VERIFY_RANDOM_QUIET_TIMED, *shape]
    if operation == "fwd":
        return [[*head, "0", *tail], [*head, *tail]]
    with_split = [*head, *tail, str(case["split_k"])]
    if operation == "bwd_data" and case["split_k"] == 1:
        return [with_split, [*head, *tail]]
    return [with_split]


def profile(program: str, case: Case, folder: Path, timeout_s: float) -> dict[str, Any]:
    for arguments in command_forms(case):
        done = subprocess.run(
            [program, *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=timeout_s,
        )
        if not re.search(rb"^arg1:", done.stdout, re.MULTILINE):
            break
    # ckProfiler does not echo its command, without which its output says little.
    command = shlex.join([Path(program).name, *arguments])
    file = f"logs/{uuid.uuid4().hex[:16]}.log"
    (folder / "logs").mkdir(exist_ok=True)
    (folder / file).write_bytes(command.encode() + b"\n" + done.stdout)
    row = {"file": file, "command": command}
    if done.returncode:
        return {**row, "status": "failed", "message": f"exited with status {done.returncode}"}
    return row
