"""Has Inductor say, in the code that it generates, which modules each kernel comes from.

It says so in comments, which become calls only as this process loads the code. So no file, cache
or exported model ever holds anything that runs. The kernels are chosen before, and stay the same.
"""

from __future__ import annotations

import ast
import builtins
import os
import re
from collections.abc import Callable
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from torch.fx import GraphModule, proxy

from tracefold_auto.compiled import Graph, Origin
from tracefold_auto.faults import reraise_programs, short_cause
from tracefold_auto.imports import on_import
from tracefold_auto.lines import CACHE_VARIABLE, is_own_file, line_text, set_eval_frame

COMMENT = "# tracefold kernel: "
GRAPHS, AT = "_tracefold_graphs", "_tracefold_at"
CACHE_SUFFIX = "_tracefold"
FRAME = re.compile(r'File "([^"]+)", line (\d+), in (\S+)')
STACKS = "fwd_nn_module_stack", "nn_module_stack"


class Inductor:
    def __init__(self, hooks: Any) -> None:
        self.hooks = hooks
        self.graphs: list[Graph] = []
        self.has_begun = self.has_failed = False
        for name, action in {
            "torch._inductor.scheduler": self._comment_on_kernels,
            "torch._inductor.codecache": self._extend_cache_key,
            "torch._inductor.runtime.compile_tasks": self._load_with_calls,
        }.items():
            on_import(name, partial(self.safely, action))

    def safely(self, action: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Inductor's insides change often. A fault here leaves the steps and the other layers."""
        compiler = set_eval_frame(None)
        try:
            return action(*args, **kwargs)
        except Exception as error:
            reraise_programs(error)
            if not self.has_failed:
                self.has_failed = True
                self.hooks.annotator.note(f"Compiled code may lack layers: {short_cause(error)}.")
            return None
        finally:
            set_eval_frame(compiler)

    def use_own_cache(self) -> None:
        """A folder that the program chooses while it compiles, as vLLM does, must stay."""
        from torch._inductor.runtime.runtime_utils import default_cache_dir

        users = Path(os.environ.get(CACHE_VARIABLE) or default_cache_dir()).absolute()
        if not (self.has_begun or users.name.endswith(CACHE_SUFFIX)):
            is_writable = os.access(users.parent, os.W_OK) or not users.parent.exists()
            os.environ[CACHE_VARIABLE] = (
                f"{users if is_writable else default_cache_dir()}{CACHE_SUFFIX}"
            )

    def _comment_on_kernels(self, scheduler: Any) -> None:
        # Or a rewrite of the backward graph, such as padding a GEMM, would lose its module.
        getattr(proxy, "_COPY_META_FIELDS", []).append(STACKS[0])

        def before(_scheduler: object, node: Any) -> None:
            graph = scheduler.V.graph
            # A subgraph may serve many layers. The call of it has its own comment.
            is_other = graph.cpp_wrapper or getattr(graph, "fx_wrapper", False)
            if not (is_other or hasattr(graph, "parent") or "Nop" in type(node).__name__):
                origin = _origin(self.safely(_operations, node) or [], graph.is_backward)
                graph.wrapper_code.writeline(COMMENT + ascii(tuple(origin)))

        self.hooks.wrap(scheduler.Scheduler, "enter_context", partial(self.safely, before))

    def _extend_cache_key(self, codecache: Any) -> None:
        """Graphs that compute alike share an entry, whichever modules and lines they come from."""

        def before(details: Any, module: Any, *_: Any, **__: Any) -> None:
            self.has_begun = True
            parts = module.modules() if module is not None else ()
            nodes = [
                node for part in parts if isinstance(part, GraphModule) for node in part.graph.nodes
            ]
            details.tracefold = repr([COMMENT, *((_stack(n), _line(n)) for n in nodes)])

        self.hooks.wrap(codecache.FxGraphHashDetails, "__init__", partial(self.safely, before))

    def _load_with_calls(self, compile_tasks: Any) -> None:
        def load(source: Any, path: str, *args: Any, **kwargs: Any) -> Any:
            is_ours = isinstance(source, str) and COMMENT in source
            code = is_ours and self.safely(self._with_calls, source, path)
            return code or compile(source, path, *args, **kwargs)

        setattr(builtins, GRAPHS, self.graphs)
        compile_tasks.compile = load

    def _with_calls(self, source: str, path: str) -> Any:
        origins: list[Origin] = []

        def call(found: re.Match[str]) -> str:
            origins.append(Origin(*ast.literal_eval(found[2])))
            return f"{found[1]}{AT}({len(origins) - 1})"

        tree = ast.parse(re.sub(rf"(?m)^( +){COMMENT}(.*)$", call, source), path)
        opening: Callable[[], Any] = lambda: ast.parse(  # noqa: E731
            f"with {GRAPHS}[{len(self.graphs)}].run() as {AT}: pass"
        ).body[0]
        methods = [
            part for each in tree.body if isinstance(each, ast.ClassDef) for part in each.body
        ]
        for function in (*tree.body, *methods):
            if isinstance(function, ast.FunctionDef) and _launches(function):
                block = opening()
                for part in ast.walk(block):
                    ast.copy_location(part, function)
                block.body, function.body = function.body, [block]
        self.graphs.append(Graph(origins, self.hooks.annotator, self.safely))
        self.hooks.compiled_calls.has_layers = True
        return compile(tree, path, "exec", dont_inherit=True)


def _launches(function: ast.FunctionDef) -> bool:
    names = (part.id for part in ast.walk(function) if isinstance(part, ast.Name))
    return function.name == "call" or AT in names


def _operations(node: Any) -> list[Any]:
    """Those of the traced graph that a kernel carries out. A GEMM keeps what is fused into it."""
    parts = [node.get_template_node()] if node.is_template() else []
    parts = parts or [each.node for each in node.get_nodes() if each.node is not None]
    is_one_call = node.is_extern() or node.is_template()
    if is_one_call and parts and (own := getattr(parts[0], "origin_node", None)) and _stack(own):
        return [own]
    origins = [each for part in parts for each in part.get_origins() if each.op == "call_function"]
    # A library's call also inherits the origins of the inputs that were computed for it.
    called = getattr(parts[0], "op_overload", None) if is_one_call and parts else None
    origins = [each for each in origins if each.target is called][-1:] or origins
    # A view computes nothing, and the sum of two gradients is in no line of the program.
    origins = [each for each in origins if _stack(each) or each.meta.get("stack_trace")]
    origins = [each for each in origins if not each.meta.get("is_gradient_acc")]
    return [each for each in origins if not getattr(each.target, "is_view", False)] or origins


def _origin(operations: list[Any], is_backward: bool) -> Origin:
    stacks = list(dict.fromkeys(map(_stack, operations)))
    lines = sorted(filter(None, map(_line, operations)))
    fused = tuple(sorted({stack[-1] for stack in stacks if stack})) if len(stacks) > 1 else ()
    parents = tuple(each[0] for each in takewhile(lambda each: len(set(each)) == 1, zip(*stacks)))  # noqa: B905
    return Origin(parents, fused, max(lines, key=lines.count, default=""), is_backward)


def _stack(node: Any) -> tuple[str, ...]:
    """As the compiled function reaches each module: `L['self'].blocks.0.mlp`."""
    stack: dict[str, Any] = next(filter(None, map(node.meta.get, STACKS)), {})
    return tuple(str(entry[0]) for entry in stack.values())


def _line(node: Any) -> str:
    frames = FRAME.findall(node.meta.get("stack_trace") or "")
    return next((line_text(*each) for each in reversed(frames) if is_own_file(each[0])), "")
