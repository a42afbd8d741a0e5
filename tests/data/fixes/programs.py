"""Ordinary training programs. Each further word is a fix: programs.py encoder bf16 attention"""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

DEVICE, SMALL = ("cuda", 1) if torch.cuda.is_available() else ("cpu", 32)


def encoder(fixes):
    """A transformer encoder in fp32, whose attention adds a learnt bias."""
    B, T, D, H = 64 // SMALL, 400, 512, 8

    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.q, self.k, self.v, self.o = (nn.Linear(D, D) for _ in range(4))
            self.bias, self.a, self.b = (
                nn.Parameter(torch.zeros(1, H, T, T)),
                nn.LayerNorm(D),
                nn.LayerNorm(D),
            )
            self.ff = nn.Sequential(
                nn.Linear(D, 4 * D), nn.ReLU(), nn.Dropout(0.1), nn.Linear(4 * D, D)
            )

        def forward(self, x):
            q, k, v = (f(x).view(B, T, H, -1).transpose(1, 2) for f in (self.q, self.k, self.v))
            if "attention" in fixes:
                y = F.scaled_dot_product_attention(q, k, v, self.bias.to(q.dtype))
            else:
                y = (q @ k.mT / 8 + self.bias).softmax(-1) @ v
            x = self.a(x + self.o(y.transpose(1, 2).flatten(2)))
            return self.b(x + self.ff(x))

    model = nn.Sequential(nn.Linear(80, D), *(Layer() for _ in range(6)), nn.Linear(D, 64))
    return model, torch.randn(B, T, 80), lambda y: y.float().log_softmax(-1)[..., 0].mean().neg()


def mobilenet(fixes):
    import torchvision

    labels = torch.randint(1000, (128 // SMALL,))
    return (
        torchvision.models.mobilenet_v2(),
        torch.randn(128 // SMALL, 3, 224, 224),
        lambda y: F.cross_entropy(y, labels),
    )


def llama(fixes):
    """Hugging Face's, with a pad token added, eager attention and checkpointing."""
    import transformers as t

    config = t.LlamaConfig(
        num_hidden_layers=4,
        hidden_size=1536,
        intermediate_size=4096,
        num_attention_heads=12,
        num_key_value_heads=4,
        use_cache=False,
        vocab_size=32064 if "alignment" in fixes else 32001,
        attn_implementation="sdpa" if "attention" in fixes else "eager",
    )
    inner = t.LlamaForCausalLM(config)
    if "recomputation" not in fixes:
        inner.gradient_checkpointing_enable()

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.lm = inner

        def forward(self, x):
            return self.lm(x, labels=x).loss

    return Model(), torch.randint(32000, (4, 2048 // SMALL)), lambda loss: loss


def unet(fixes):
    """Segmentation in fp32."""

    def double(a, b):
        return nn.Sequential(
            nn.Conv2d(a, b, 3, padding=1, bias=False),
            nn.BatchNorm2d(b),
            nn.ReLU(True),
            nn.Conv2d(b, b, 3, padding=1, bias=False),
            nn.BatchNorm2d(b),
            nn.ReLU(True),
        )

    class UNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.down = nn.ModuleList(
                double(a, b) for a, b in ((3, 64), (64, 128), (128, 256), (256, 512))
            )
            self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * c, c, 2, 2) for c in (256, 128, 64))
            self.up, self.out = (
                nn.ModuleList(double(2 * c, c) for c in (256, 128, 64)),
                nn.Conv2d(64, 8, 1),
            )

        def forward(self, x):
            skips = []
            for block in self.down:
                skips.append(x := block(F.max_pool2d(x, 2) if skips else x))
            for grow, block, skip in zip(self.grow, self.up, skips[-2::-1], strict=False):
                x = block(torch.cat([skip, grow(x)], 1))
            return self.out(x)

    B = max(16 // SMALL, 1)
    labels = torch.randint(8, (B, 256, 256))
    return UNet(), torch.randn(B, 3, 256, 256), lambda y: F.cross_entropy(y, labels)


def tabular(fixes):
    """A residual MLP on small batches, which waits for its host."""

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.a, self.b = nn.LayerNorm(256), nn.Linear(256, 1024), nn.Linear(512, 256)

        def forward(self, x):
            gate, value = self.a(self.norm(x)).chunk(2, -1)
            return x + F.dropout(self.b(F.silu(gate) * value), 0.1)

    target = torch.randn(512, 1)
    return (
        nn.Sequential(nn.Linear(64, 256), *(Block() for _ in range(16)), nn.Linear(256, 1)),
        torch.randn(512, 64),
        lambda y: F.mse_loss(y.float(), target),
    )


def vit(fixes):
    """timm's ViT-B in fp32, with its attention written out."""
    import timm

    model = timm.create_model("vit_base_patch16_224", depth=8)
    for block in model.blocks:
        block.attn.fused_attn = "attention" in fixes
    labels = torch.randint(1000, (192 // SMALL,))
    return model, torch.randn(192 // SMALL, 3, 224, 224), lambda y: F.cross_entropy(y, labels)


def vgg(fixes):
    import torchvision

    labels = torch.randint(1000, (128 // SMALL,))
    return (
        torchvision.models.vgg13_bn(),
        torch.randn(128 // SMALL, 3, 224, 224),
        lambda y: F.cross_entropy(y, labels),
    )


def bert(fixes):
    """Hugging Face's masked language model, with eager attention and checkpointing."""
    import transformers as t

    config = t.BertConfig(
        num_hidden_layers=4,
        hidden_size=1024,
        intermediate_size=4096,
        num_attention_heads=16,
        vocab_size=30528 if "alignment" in fixes else 30522,
        attn_implementation="sdpa" if "attention" in fixes else "eager",
    )
    inner = t.BertForMaskedLM(config)
    if "recomputation" not in fixes:
        inner.gradient_checkpointing_enable()

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.lm = inner

        def forward(self, x):
            return self.lm(x, labels=x).loss

    return Model(), torch.randint(30522, (64 // SMALL, 512)), lambda loss: loss


def nerf(fixes):
    """A radiance field in fp32: an MLP over encoded points, summed along rays."""

    class Field(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList(
                nn.Linear(a, 256) for a in (60, 256, 256, 256, 316, 256, 256, 256)
            )
            self.out = nn.Linear(256, 4)
            self.register_buffer("bands", 2.0 ** torch.arange(10))

        def forward(self, points):
            angles = (points[..., None] * self.bands).flatten(-2)
            h = encoded = torch.cat([angles.sin(), angles.cos()], -1)
            for n, layer in enumerate(self.layers):
                h = F.softplus(layer(torch.cat([h, encoded], -1) if n == 4 else h))
            raw = self.out(h).float()
            density = F.softplus(raw[..., 3]) * 0.01
            weights = (1 - torch.exp(-density)) * torch.exp(density - density.cumsum(-1))
            return (weights[..., None] * raw[..., :3].sigmoid()).sum(1)

    colours = torch.rand(4096 // SMALL, 3)
    return Field(), torch.rand(4096 // SMALL, 192, 3), lambda y: F.mse_loss(y, colours)


def recurrent(fixes):
    """A GRU cell, written out and unrolled over 24 times, which waits for its host."""

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.gates, self.new, self.out = (
                nn.Linear(288, 512),
                nn.Linear(288, 256),
                nn.Linear(256, 1),
            )

        def forward(self, xs):
            h = xs.new_zeros(xs.shape[1], 256)
            for x in xs:
                r, z = self.gates(torch.cat([x, h], -1)).sigmoid().chunk(2, -1)
                h = z * h + (1 - z) * self.new(torch.cat([x, r * h], -1)).tanh()
            return self.out(h)

    target = torch.randn(256, 1)
    return Model(), torch.randn(24, 256, 32), lambda y: F.mse_loss(y.float(), target)


def gpt2(fixes):
    """Hugging Face's, with eager attention."""
    import transformers as t

    config = t.GPT2Config(
        n_layer=4,
        n_embd=1024,
        n_head=16,
        use_cache=False,
        vocab_size=50304 if "alignment" in fixes else 50257,
        attn_implementation="sdpa" if "attention" in fixes else "eager",
    )
    inner = t.GPT2LMHeadModel(config)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.lm = inner

        def forward(self, x):
            return self.lm(x, labels=x).loss

    return Model(), torch.randint(50257, (max(12 // SMALL, 1), 1024 // SMALL)), lambda loss: loss


def video(fixes):
    """A ResNet of 3-D convolutions."""
    import torchvision

    B = max(48 // SMALL, 2)
    labels = torch.randint(400, (B,))
    return (
        torchvision.models.video.r3d_18(),
        torch.randn(B, 3, 16, 112, 112),
        lambda y: F.cross_entropy(y, labels),
    )


def efficientnet(fixes):
    """The first stages of B0, with their depthwise convolutions."""
    import torchvision

    labels = torch.randint(100, (256 // SMALL,))
    model = nn.Sequential(
        *torchvision.models.efficientnet_b0().features[:4],
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(40, 100),
    )
    return model, torch.randn(256 // SMALL, 3, 224, 224), lambda y: F.cross_entropy(y, labels)


def recommender(fixes):
    """Embeddings and a cross network, in fp32."""

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(4_000_000 // SMALL, 64)
            self.cross = nn.ModuleList(nn.Linear(1664, 1664) for _ in range(3))
            self.top = nn.Sequential(
                nn.Linear(1664, 1024), nn.ReLU(), nn.Linear(1024, 512), nn.ReLU(), nn.Linear(512, 1)
            )

        def forward(self, ids):
            x = first = self.table(ids).flatten(1)
            for layer in self.cross:
                x = first * layer(x) + x
            return self.top(x).squeeze(1)

    clicks = torch.rand(32768 // SMALL).round()
    return (
        Model(),
        torch.randint(4_000_000 // SMALL, (32768 // SMALL, 26)),
        lambda y: F.binary_cross_entropy_with_logits(y, clicks),
    )


def mixer(fixes):
    """An MLP-Mixer, with checkpointing."""

    def mlp(a, b):
        return nn.Sequential(nn.Linear(a, b), nn.GELU(), nn.Linear(b, a))

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b, self.tokens, self.channels = (
                nn.LayerNorm(1024),
                nn.LayerNorm(1024),
                mlp(256, 512),
                mlp(1024, 4096),
            )

        def forward(self, x):
            x = x + self.tokens(self.a(x).mT).mT
            return x + self.channels(self.b(x))

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.blocks, self.head = (
                nn.Linear(768, 1024),
                nn.ModuleList(Block() for _ in range(6)),
                nn.Linear(1024, 1000),
            )

        def forward(self, x):
            x = self.first(x)
            for block in self.blocks:
                x = (
                    block(x)
                    if "recomputation" in fixes
                    else checkpoint(block, x, use_reentrant=False)
                )
            return self.head(x.mean(1))

    labels = torch.randint(1000, (max(192 // SMALL // SMALL, 1) if SMALL > 1 else 192,))
    return Model(), torch.randn(len(labels), 256, 768), lambda y: F.cross_entropy(y, labels)


def make_step(name, fixes):
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high" if "tf32" in fixes else "highest")
    torch.backends.cudnn.benchmark = "tuning" in fixes
    with torch.device(DEVICE):
        model, x, loss_of = globals()[name](fixes)
    if "channels_last" in fixes:
        layout = torch.channels_last if x.dim() == 4 else torch.channels_last_3d
        model, x = model.to(memory_format=layout), x.to(memory_format=layout)
    optimizer = torch.optim.AdamW(
        model.parameters(), 1e-4, fused="optimizer" in fixes or None, capturable="graphs" in fixes
    )
    run = (
        torch.compile(model, mode="reduce-overhead" if "overhead" in fixes else None)
        if "compile" in fixes
        else model
    )

    def step():
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, enabled="bf16" in fixes):
            loss = loss_of(run(x))
        loss.backward()
        optimizer.step()

    if "graphs" not in fixes:
        return step
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    optimizer.zero_grad()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    return lambda: (graph.replay(), step)


if __name__ == "__main__":
    step = make_step(sys.argv[1], sys.argv[2:])
    for _ in range(1000):
        step()
