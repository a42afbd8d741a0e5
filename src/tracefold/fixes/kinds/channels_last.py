"""Images with channels first, which tensor cores cannot convolve without transposing them."""

import re
from collections.abc import Sequence
from typing import ClassVar

from tracefold.core.frameworks import Framework
from tracefold.fixes.operations import CONVOLUTION, GEMM, LAYOUT, Operation, total_ns
from tracefold.fixes.opportunity import Advice, time_text
from tracefold.fixes.rates import HALF, Rates
from tracefold.fixes.rewrite import Rewrite, if_faster

_BATCH_NORM = re.compile(r"batch_?norm|\bbn_[fb]w", re.I)
_GROUP_NORM = re.compile(r"group_?norm|instance_?norm", re.I)
_CHANNELS_LAST = re.compile(r"channels_?last|nhwc|batchnorm_(fwtr|bwtr)", re.I)
ALIGNED_CHANNELS = 4  # With fewer, as in an image, cuDNN pads them in a kernel of its own anyway.


def is_batch_norm(each: Operation) -> bool:
    return bool(_BATCH_NORM.search(each.name or each.site.label))


def is_group_norm(each: Operation) -> bool:
    return bool(_GROUP_NORM.search(each.name or each.site.label))


def is_own_depthwise(each: Operation) -> bool:
    """PyTorch's kernels for the channels first, which use neither cuDNN nor tensor cores."""
    return each.kind == CONVOLUTION and "conv_depthwise2d" in each.site.name


def is_channels_last(each: Operation) -> bool:
    """By its input's strides. A convolution's name tells only what cuDNN transposed it to."""
    if len(size := each.shape(_input(each))) == len(strides := each.strides(_input(each))) > 3:
        return strides[1] == 1 and size[1] > 1
    return each.kind != CONVOLUTION and bool(_CHANNELS_LAST.search(each.site.name))


def _input(each: Operation) -> int:
    return int(each.name == "convolution_backward")


def _is_image(each: Operation) -> bool:
    """Or unknown. Sequences have no such memory format."""
    return len(each.shape(_input(each))) not in (1, 2, 3)


class ChannelsLast(Rewrite):
    kind = "channels_last"
    lines: ClassVar = {
        Framework.PYTORCH: "model.to(memory_format=torch.channels_last{})  # and the input"
    }

    @staticmethod
    def rewrite(operations: Sequence[Operation], rates: Rates) -> Sequence[Operation]:
        convolutions = [each for each in operations if each.kind == CONVOLUTION and _is_image(each)]
        is_made = 2 * total_ns(filter(is_channels_last, convolutions)) > total_ns(convolutions)
        norms = [each for each in operations if is_batch_norm(each) and _is_image(each)]
        is_made |= 2 * total_ns(filter(is_channels_last, norms)) > total_ns(norms)
        # PyTorch's group norm wants channels first, so all would be transposed around it instead.
        is_undone = any(map(is_group_norm, operations))
        # In 16 bits those are slow enough, even where no convolution needs a transpose.
        has_own = any(is_own_depthwise(each) and each.dtype in HALF for each in convolutions)
        if is_made or is_undone or not (has_own or any(map(_is_transposing, operations))):
            return operations
        return [_rewritten(each, rates) for each in operations]

    @property
    def change(self) -> str:
        is_3d = any(len(each.shape(0)) > 4 for each in self.those(LAYOUT))
        return str(self.lines[self.framework]).format("_3d" * is_3d)

    def advice(self) -> Advice:
        slow = {
            "transposes around convolutions": self.those(LAYOUT),
            "batch norms": list(filter(is_batch_norm, self.touched)),
            "depthwise convolutions": list(filter(is_own_depthwise, self.touched)),
        }
        times = [f"{what} take {time_text(total_ns(own))}" for what, own in slow.items() if own]
        return Advice(
            f"tensors have their channels first, which is slow: in a step, {' and '.join(times)}.",
            "Put the channels last. A .view() of an image may then need to be a .reshape().",
        )


def _is_transposing(each: Operation) -> bool:
    if each.kind != LAYOUT or not _is_image(each):
        return False
    return all(channels >= ALIGNED_CHANNELS for channels in each.shape(_input(each))[1:2])


def _rewritten(each: Operation, rates: Rates) -> Operation:
    if _is_transposing(each):
        return each.removed()
    if is_batch_norm(each) and _is_image(each):
        if each.bytes is not None and rates.peaks.tbps:
            time_ns = rates.moving_ns(each.bytes, "batch_norm_nhwc") + rates.launching_ns(
                each.calls
            )
        elif each.site.label.startswith("torch") and each.dtype in HALF:
            time_ns = each.time_ns * rates.of("unshaped", "batch_norm_nhwc_time")
        else:
            return each
        return if_faster(each, each.but(time_ns=time_ns))
    if is_own_depthwise(each) and _is_image(each) and each.bytes and rates.peaks.tbps:
        time_ns = rates.moving_ns(each.bytes, "depthwise_nhwc") + rates.launching_ns(each.launches)
        return each.but(time_ns=time_ns)  # cuDNN takes over, even where it is slower.
    # A 1×1 convolution was a GEMM for each image, and becomes one for the batch.
    if each.kind == CONVOLUTION and each.site.family == "gemm" and rates.knows(each.dtype):
        return if_faster(each, each.but(time_ns=rates.heavy_ns(each.but(kind=GEMM))))
    return each
