"""Range names without the shapes and serial numbers that would make every step differ."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from tracefold.core.selection import LIBRARY_CALL as LIBRARY_CALL

MARKER = "layer_wise_benchmarks "
OWN_PREFIX = "tracefold "
HIDDEN_PREFIXES = (MARKER, OWN_PREFIX, "[DG]")

_HEX_ID = r"(?<![0-9a-z])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-)?[0-9a-f]{8,}(?![0-9a-z])"
# Only a value is read as a decimal: `layers.0.1` holds two numbers.
_VALUE = r"(?:(?<==)|(?<=: ))-?\d+(?:\.\d+)?(?:e[-+]?\d+)?(?![\w.])"
NUMBER = re.compile(rf"0x[0-9a-f]+|{_HEX_ID}|{_VALUE}|\d+")
_WITH_SEPARATOR = re.compile(rf"([\s_#:=.-]?#?)({NUMBER.pattern})")
_EMIT_NVTX = re.compile(r", (?:seq|op_id|sizes|input_op_ids|stashed seq) = ")
_NEXT_XLA_FIELD = re.compile(r",(?=\w+=(?![^][()]*[])]))")
_XLA = re.compile(r"(?:TSL:)?([^#]*?):?#(\w+=.*)#")
LAYER_MARKER = re.compile(r"""\{["']Module["']: ["']([^"']+)["']""")
# Inductor names a graph by its cache key, which differs between ranks and between versions.
COMPILED_GRAPH = re.compile(r"(?<=^## Call CompiledFxGraph) f[a-z2-7]{20,}")
_SHAPE = r"(?:(?:torch\.Size\()?[\[(]\d+(?:(?:, ?|x)\d+)+[\])]\)?|\(\d+,\)|torch\.Size\(\[\d*\]\))"
_SHAPES = re.compile(
    rf"(?:,? ?\b(?:shapes?|sizes?|dims?) ?[=:] ?| ?)(?:\[{_SHAPE}(?:, ?{_SHAPE})*\]|{_SHAPE})"
)
_IDENTITY = re.compile(
    r"(?<![a-z])(rank|gpu|cuda|device|pid)[\s_#:=-]*\d+|\d+(?:->|<-)\d+|\b0x[0-9a-f]{6,}\b",
    re.IGNORECASE,
)

BACKWARD = "backward"
AUTOGRAD_BACKWARD = "torch.autograd.backward"  # from nsys's --pytorch
_BACKWARD_WORD = re.compile(r"(?<![a-z])(?:backward|bwd)(?![a-z])", re.IGNORECASE)
_FORWARD_WORD = re.compile(r"(?<![a-z])(?:forward|fwd)(?![a-z])", re.IGNORECASE)
WRAPPER_FORWARD = re.compile(r"\w*DataParallel\.forward")
# These name the forward pass, and no part of the model.
ONLY_FORWARD = re.compile(
    rf"(?i:\W*(?:forward|fwd)(?:[ _-](?:pass|step))?[\W\d_]*)|{WRAPPER_FORWARD.pattern}"
)
COMPILED_CALL = re.compile("Torch-Compiled Region|## Call CompiledFxGraph")


def plain_name(text: str) -> str:
    """Drop what PyTorch, XLA and vLLM append to a name, and lists of sizes."""
    if text.startswith(HIDDEN_PREFIXES):
        return text
    if found := LAYER_MARKER.match(text):
        return found[1]
    if text.endswith("#") and (xla := xla_fields(text)):
        kind, fields = xla
        subject = fields.get("name") or fields.get("hlo_op") or fields.get("hlo_module")
        return f"{kind} {subject}" if subject else kind
    name = COMPILED_GRAPH.sub("", _EMIT_NVTX.split(text, maxsplit=1)[0])
    return (_SHAPES.sub("", name) if "[" in name or "(" in name else name) or text


def xla_fields(text: str) -> tuple[str, dict[str, str]] | None:
    """The kind and the fields of `Thunk:#name=a/b,hlo_op=c#`. A comma in brackets ends no field."""
    if found := _XLA.fullmatch(text):
        return found[1], dict(each.split("=", 1) for each in _NEXT_XLA_FIELD.split(found[2]))
    return None


def names_backward(name: str) -> bool:
    """As `backward`, `## backward ##` and `bwd_step` do, but not `forward_backward`."""
    return bool(_BACKWARD_WORD.search(name)) and not (
        _FORWARD_WORD.search(name) or LIBRARY_CALL.match(name)
    )


def template(name: str) -> str:
    """What names share that differ only in their numbers."""
    return NUMBER.sub("\0", name)


def without_numbers(name: str, slots: Iterable[int] | None = None) -> str:
    """Remove the numbers at these positions, or all: `step_12` becomes `step`."""
    position = iter(range(len(name)))
    chosen = range(len(name)) if slots is None else set(slots)

    def shortened(found: re.Match[str]) -> str:
        """A word that goes on after its number keeps the separator before it."""
        goes_on = name[found.end() : found.end() + 1].isalpha()
        return found[0] if next(position) not in chosen else found[1] * goes_on

    shorter = _WITH_SEPARATOR.sub(shortened, name)
    return name if shorter == name else re.sub(r"\(\)|\[\]", "", shorter).strip(" _:") or "#"


def titles_of(names: Sequence[str]) -> list[str]:
    """Without their numbers, but for one inside a word that is the same in all, as in `conv3d`."""
    values: dict[tuple[str, int], set[str]] = defaultdict(set)
    for name in (distinct := set(names)):
        for slot, found in enumerate(NUMBER.finditer(name)):
            in_word = name[found.end() : found.end() + 1].isalpha()
            values[template(name), slot] |= {found[0]} if in_word else {found[0], ""}
    slots: dict[str, list[int]] = defaultdict(list)
    for (shared, slot), own in values.items():
        slots[shared] += [slot] * (len(own) > 1)
    titles = {name: without_numbers(name, slots[template(name)]) for name in distinct}
    return [titles[name] for name in names]


def common_path(paths: set[tuple[str, ...]]) -> tuple[str, ...]:
    """With a star for each number that differs between them."""
    common = []
    for names in zip(*paths, strict=True):
        parts = zip(*(re.split(r"(\d+)", name) for name in names), strict=False)
        common.append("".join(each[0] if len(set(each)) == 1 else "*" for each in parts))
    return tuple(common)


def without_identity(name: str) -> str:
    """Remove what only tells whose range it is: a rank, a device, a peer or an address."""
    return _IDENTITY.sub(lambda found: found[1] or "", name).strip(" _:@") or name


def serial_slots(names_by_step: Iterable[Iterable[str]]) -> dict[str, set[int]]:
    """Per template, the positions of the numbers that change from step to step.

    A number that tells layers apart takes most of its values within a single step, and takes them
    again in other steps.
    """
    values: dict[tuple[str, int], list[set[str]]] = defaultdict(list)
    for names in names_by_step:
        in_step: dict[tuple[str, int], set[str]] = defaultdict(set)
        for name in names:
            shared = template(name)
            for slot, number in enumerate(NUMBER.findall(name)):
                in_step[shared, slot].add(number)
        for key, numbers in in_step.items():
            values[key].append(numbers)
    serial: dict[str, set[int]] = defaultdict(set)
    for (shared, slot), steps in values.items():
        distinct = len(set().union(*steps))
        never_again = distinct == sum(map(len, steps))
        # Runs may take turns over a few sets of layers, as virtual pipeline stages do.
        take_turns = min(map(len, steps)) > 1 and 2 * len(set(map(frozenset, steps))) <= len(steps)
        scattered = 2 * max(map(len, steps)) <= distinct and not take_turns
        if len(steps) > 1 and (never_again or scattered):
            serial[shared].add(slot)
    return serial
