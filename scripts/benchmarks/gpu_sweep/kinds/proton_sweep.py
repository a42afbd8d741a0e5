"""Profile a user's function under Proton, once per value of one of its parameters."""

import functools
import importlib.util
import inspect
import json
import os
import site
import sys
import sysconfig
import traceback
import uuid
from collections.abc import Callable, MutableMapping
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from gpu_sweep.device import MIN_SAMPLES, OnDevice, flush_buffer
from gpu_sweep.request import Case, Refusal, Request, first_line
from gpu_sweep.store import file_digest

MAX_CALLS = 100
FLUSH_SCOPE = "tracefold L2 flush"


class Benchmark(OnDevice):
    runs_user_code = True

    def __init__(self, request: Request, folder: Path | None) -> None:
        if torch.version.hip:
            select_with_rocr(os.environ)
        super().__init__(request, folder)
        self._proton = importlib.import_module("triton.profiler")
        self._own_modules = set(sys.modules)
        self._sources: dict[str, str | None] = {}
        self._modules: dict[str, ModuleType] = {}
        self._functions = {name: self._load(name) for name in self.settings["functions"]}

    def cases(self) -> list[Case]:
        parameter, fixed = self.settings["parameter"], self.settings["arguments"]
        for name, function in self._functions.items():
            check_arguments(name, function, [parameter, *fixed])
        return [
            {"function": name, "parameter": parameter, "value": value, "arguments": fixed}
            for name in self._functions
            for value in self.settings["values"]
        ]

    def measure(self, case: Case) -> dict[str, Any]:
        torch.manual_seed(0)
        arguments = {**case["arguments"], case["parameter"]: case["value"]}
        whole = functools.partial(self._functions[case["function"]], **arguments)
        returned = whole()
        call = returned if callable(returned) else whole
        # Compiles, autotunes and warms up, and tells how many calls fill the time asked for.
        estimate_ms = self.device.time(call)["time_ms"]
        calls = min(MAX_CALLS, max(MIN_SAMPLES, int(self.request.rep_ms / estimate_ms)))
        assert self.folder
        file = f"profiles/{uuid.uuid4().hex[:16]}.hatchet"
        self._profile(call, calls, self.folder / file)
        return {"file": file, "calls": calls, "includes_setup": call is whole}

    def _profile(self, call: Callable[[], Any], calls: int, path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        cache = flush_buffer(self.device.torch)
        session = self._proton.start(str(path.with_suffix("")), hook="triton")
        try:
            for number in range(calls):
                with self._proton.scope(FLUSH_SCOPE):
                    cache.zero_()
                with self._proton.scope(f"#{number}"):
                    call()
            self.device.synchronize()
        finally:
            self._proton.finalize(session)
        # Readers count every kernel's time, so the flush must not stay in the profile.
        profile = json.loads(path.read_bytes())
        root = profile[0]
        root["children"] = [n for n in root["children"] if n["frame"]["name"] != FLUSH_SCOPE]
        # Proton records an architecture, which does not tell whose peaks apply.
        for devices in profile[1].values() if len(profile) > 1 else ():
            for properties in devices.values():
                properties["name"] = self.setup["device"]
        path.write_text(json.dumps(profile), encoding="utf-8")

    def _load(self, name: str) -> Callable[..., Any]:
        file, _, attribute = name.rpartition(":")
        if file not in self._modules:
            self._sources[file] = file_digest(file)
            try:
                self._modules[file] = import_file(Path(file))
            except Exception as error:
                traceback.print_exc()
                raise Refusal(f"{file}: cannot be imported: {first_line(error)}") from None
        function = getattr(self._modules[file], attribute, None)
        if not callable(function):
            raise Refusal(f"{file}: has no function '{attribute}'")
        return function

    def sources(self) -> dict[str, str | None]:
        """The function's file, and whatever it has imported from outside the installed packages."""
        installed = (*site.getsitepackages(), site.getusersitepackages())
        installed += (sysconfig.get_path("stdlib"),)
        for name, module in list(sys.modules.items()):
            if name in self._own_modules or name.partition(".")[0] in ("torch", "triton"):
                continue
            self._own_modules.add(name)
            file = inspect.getattr_static(module, "__file__", None)
            if not isinstance(file, str) or file.startswith(installed) or not Path(file).is_file():
                continue
            path = Path(file).absolute()
            if any(part.startswith((".triton", "torchinductor_")) for part in path.parts):
                continue  # Generated code, which comes and goes with the compilers' caches.
            # Relative where it can be, so that a moved or copied project is still watched.
            path = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
            self._sources.setdefault(str(path), file_digest(str(path)))
        return self._sources


def import_file(path: Path) -> ModuleType:
    """Import a file as Python runs a script: its neighbours can be imported too."""
    # Cached bytecode would hide an edit that keeps the file's size, within the same second.
    sys.dont_write_bytecode = True
    sys.path[:0] = [str(path.absolute().parent), str(Path.cwd())]
    name = path.stem if path.stem not in sys.modules else f"{path.stem}_{uuid.uuid4().hex}"
    spec = importlib.util.spec_from_file_location(name, path.absolute())
    if not (spec and spec.loader):
        raise ImportError("not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def check_arguments(name: str, function: Callable[..., Any], given: list[str]) -> None:
    signature = inspect.signature(function)
    try:
        signature.bind_partial(**dict.fromkeys(given))
        signature.bind(**dict.fromkeys(given))
    except TypeError as error:
        known = ", ".join(signature.parameters) or "none"
        raise Refusal(f"{name}: {error}; its parameters are {known}") from None


def select_with_rocr(environment: MutableMapping[str, str]) -> None:
    """Keep the same AMD GPUs visible without the two variables that make Proton refuse to start."""
    hip = environment.pop("HIP_VISIBLE_DEVICES", None)
    cuda = environment.pop("CUDA_VISIBLE_DEVICES", None)
    chosen, visible = hip if hip is not None else cuda, environment.get("ROCR_VISIBLE_DEVICES")
    if chosen is None or chosen == visible:
        return
    if visible is not None:
        # HIP counts within the GPUs that ROCr shows.
        by_index = {str(index): gpu for index, gpu in enumerate(visible.split(","))}
        chosen = ",".join(by_index[index] for index in chosen.split(",") if index in by_index)
    environment["ROCR_VISIBLE_DEVICES"] = chosen
