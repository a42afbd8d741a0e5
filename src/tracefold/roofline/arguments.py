"""The command-line flags that choose a roof, shared by every command that has one."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tracefold.roofline.dtypes import dtype_name
from tracefold.roofline.gpus import positive
from tracefold.roofline.roofs import RoofOptions


def checked(convert: Callable[[str], Any]) -> Callable[[str], Any]:
    """An argparse type that keeps the converter's own message."""

    def converted(text: str) -> Any:
        try:
            return convert(text)
        except (ValueError, re.error) as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return converted


def add_roof_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the roof").add_argument
    files: dict[str, Any] = {"type": Path, "action": "append", "default": []}
    add("--device", metavar="NAME", help="the GPU, such as H200, if the input does not name it")
    add("--dtype", type=checked(dtype_name), help="the dtype where the input does not tell it")
    add("--peak-tflops", type=checked(positive), metavar="X", help="compute peak in TFLOP/s")
    add("--peak-tbps", type=checked(positive), metavar="Y", help="memory bandwidth in TB/s")
    add("--gpus", metavar="YAML", help="more GPUs, or other peaks for known ones", **files)
    add("--ceilings", metavar="PATH", help="measured ceilings: a file or a folder", **files)
    add(
        "--against",
        choices=("datasheet", "measured"),
        default="datasheet",
        help="the roof that efficiency refers to where there are both (default: datasheet)",
    )


def roof_options(arguments: argparse.Namespace) -> RoofOptions:
    return RoofOptions(
        arguments.device,
        arguments.dtype,
        arguments.peak_tflops,
        arguments.peak_tbps,
        tuple(arguments.gpus),
        tuple(arguments.ceilings),
        arguments.against,
    )
