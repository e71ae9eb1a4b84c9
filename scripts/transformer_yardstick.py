"""The fixed Transformer baseline: stock PyTorch at three levels of effort.

  eager     padded batches, scaled_dot_product_attention, autocast, fused Adam
  compiled  the same, with torch.compile on every layer and the loss, and one CUDA graph an update
  packed    compiled, with no padding at all: FlashAttention's variable-length kernels (half precision only)

The yardstick of a workload is the fastest level. Prints one JSON line per cell.
Usage: python transformer_yardstick.py --corpus DIR --workloads transformer-base --precisions bf16 --levels compiled
"""

import argparse
import collections
import gc
import itertools
import json
import re
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from torch import nn
from yardstick import HALF, POOL, as_graphs, read_ids, sentences_per_second

WORKLOADS = {  # dim, feed-forward, heads, layers a side, batch_tokens
    "transformer-small": (256, 1024, 4, 6, 4096),
    "transformer-base": (512, 2048, 8, 6, 4096),
    "transformer-base-25k": (512, 2048, 8, 6, 25000),
    "transformer-big": (1024, 4096, 16, 6, 13824),
}
DROPOUT, SMOOTHING = 0.1, 0.1
ACTIVATIONS = {"relu": F.relu, "gelu": F.gelu, "swish": F.silu}
# The workloads keep these. The command's options of the same names change them.
OPTIONS = SimpleNamespace(vocab_size=30000, max_length=50, norm="pre", activation="relu", batch_of="tokens")


def pool_of_pairs(corpus, batch_tokens):
    """About 20 batches: the cycled corpus, sorted by the longer side and cut at `batch_tokens` with padding."""
    files = SimpleNamespace(corpus=corpus, vocab_size=OPTIONS.vocab_size)
    pairs = [p for p in zip(read_ids("en", files), read_ids("de", files)) if max(map(len, p)) <= OPTIONS.max_length]
    size = (lambda pair: max(map(len, pair))) if OPTIONS.batch_of == "tokens" else (lambda pair: 1)
    count = POOL * batch_tokens * len(pairs) // sum(map(size, pairs))
    batches = [[]]
    for pair in sorted(itertools.islice(itertools.cycle(pairs), count), key=lambda p: max(map(len, p))):
        if (len(batches[-1]) + 1) * size(pair) > batch_tokens:
            batches.append([])
        batches[-1].append(pair)
    return batches


def padded(sentences, device, fill=0):
    return nn.utils.rnn.pad_sequence([torch.tensor(s) for s in sentences], True, fill).to(device)


def tensors(pairs, level, device):
    """Source ids, previous words, labels, both sides' positions, and what tells attention where sentences end."""
    sources, targets = zip(*pairs)
    previous = [[0, *t[:-1]] for t in targets]
    if level == "packed":
        lists = sources, previous, targets, *([range(len(s)) for s in side] for side in (sources, targets))
        ends = [
            torch.tensor([0, *itertools.accumulate(map(len, side))]).int().to(device) for side in (sources, targets)
        ]
        return [torch.tensor([i for s in side for i in s], device=device) for side in lists] + [ends]
    source, labels = padded(sources, device), padded(targets, device, -100)
    positions = [torch.arange(side.shape[1], device=device) for side in (source, labels)]
    return (
        source,
        padded(previous, device),
        labels.flatten(),
        *positions,
        padded(sources, device, -1)[:, None, None] >= 0,
    )


def attend(q, k, v, heads, ends, kind):
    q, k, v = (x.unflatten(-1, (heads, -1)) for x in (q, k, v))
    if q.dim() == 3:
        of_q, of_k = {"source": (0, 0), "target": (1, 1), "cross": (1, 0)}[kind]
        flash = torch.ops.aten._flash_attention_forward
        return flash(
            q, k, v, ends[of_q], ends[of_k], OPTIONS.max_length, OPTIONS.max_length, 0.0, kind == "target", False
        )[0].flatten(-2)
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    mixed = F.scaled_dot_product_attention(q, k, v, None if kind == "target" else ends, is_causal=kind == "target")
    return mixed.transpose(1, 2).flatten(-2)


class Layer(nn.Module):
    """With `cross`, a decoder layer."""

    def __init__(self, dim, hidden, heads, cross):
        super().__init__()
        self.heads, self.norms = heads, nn.ModuleList(nn.LayerNorm(dim) for _ in range(2 + cross))
        self.qkv, self.out = nn.Linear(dim, 3 * dim), nn.Linear(dim, dim)
        self.up, self.down = nn.Linear(dim, hidden), nn.Linear(hidden, dim)
        if cross:
            self.q, self.kv, self.cross_out = nn.Linear(dim, dim), nn.Linear(dim, 2 * dim), nn.Linear(dim, dim)

    def read(self, x, block):
        return self.norms[block](x) if OPTIONS.norm == "pre" else x

    def add(self, x, output, block):
        x = x + F.dropout(output, DROPOUT)
        return x if OPTIONS.norm == "pre" else self.norms[block](x).to(x.dtype)

    def forward(self, x, ends, memory=None):
        kind = "source" if memory is None else "target"
        x = self.add(x, self.out(attend(*self.qkv(self.read(x, 0)).chunk(3, -1), self.heads, ends, kind)), 0)
        if memory is not None:
            mixed = attend(self.q(self.read(x, 2)), *self.kv(memory).chunk(2, -1), self.heads, ends, "cross")
            x = self.add(x, self.cross_out(mixed), 2)
        return self.add(x, self.down(ACTIVATIONS[OPTIONS.activation](self.up(self.read(x, 1)))), 1)


def embed(ids, table, positions, sinusoids, dtype):
    return F.dropout(F.embedding(ids, table) * table.shape[1] ** 0.5 + sinusoids[positions], DROPOUT).to(dtype)


def token_loss(x, norm, table, labels):
    logits = F.linear(norm(x).flatten(0, -2), table)
    return F.cross_entropy(logits, labels, reduction="sum", label_smoothing=SMOOTHING)


class Transformer(nn.Module):
    """The output layer is the target embedding. The residual stream has the precision of the products."""

    def __init__(self, dim, hidden, heads, layers, compiled, dtype):
        super().__init__()
        self.dtype = dtype
        self.source, self.target = (nn.Parameter(torch.randn(OPTIONS.vocab_size, dim) * dim**-0.5) for _ in "st")
        angles = torch.arange(OPTIONS.max_length)[:, None] / 10000 ** (torch.arange(0, dim, 2) / dim)
        self.register_buffer("sinusoids", torch.cat([angles.sin(), angles.cos()], 1))
        self.encoder, self.decoder = (
            nn.ModuleList(Layer(dim, hidden, heads, c) for _ in range(layers[c])) for c in (0, 1)
        )
        final_norm = nn.LayerNorm if OPTIONS.norm == "pre" else nn.Identity
        self.encoder_norm, self.decoder_norm = final_norm(dim), final_norm(dim)
        self.embed, self.token_loss = (torch.compile(f) if compiled else f for f in (embed, token_loss))
        for layer in [*self.encoder, *self.decoder] if compiled else []:
            layer.compile()

    def forward(self, source, previous, labels, source_positions, target_positions, ends):
        x = self.embed(source, self.source, source_positions, self.sinusoids, self.dtype)
        for layer in self.encoder:
            x = layer(x, ends)
        memory = self.encoder_norm(x).to(self.dtype)
        x = self.embed(previous, self.target, target_positions, self.sinusoids, self.dtype)
        for layer in self.decoder:
            x = layer(x, ends, memory)
        return self.token_loss(x, self.decoder_norm, self.target, labels)


def kernel_ms(steps):
    """Device time of an update, by kind of kernel."""
    kinds = {
        "attention": ("flash", "fmha", "sdpa", "attention"),
        "products": ("nvjet", "gemm", "cutlass", "cublas"),
        "optimiser": ("multi_tensor",),
    }
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for step in steps:
            step()
        torch.cuda.synchronize()
    total = collections.Counter()
    for event in profile.key_averages():
        name = "" if event.key.startswith("triton") else event.key.lower()
        total[next((k for k, marks in kinds.items() if any(m in name for m in marks)), "rest")] += (
            event.device_time_total
        )
    return {kind: round(us / len(steps) / 1000, 2) for kind, us in total.items()}


def measure(corpus, workload, precision, level, device, seconds, every=1, profile=False):
    dim, hidden, heads, *layers, batch_tokens = WORKLOADS.get(workload) or map(int, re.split("[/+]", workload))
    sizes = dim, hidden, heads, (layers[0], layers[-1])
    torch.manual_seed(0)
    torch.compiler.reset()
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    master = torch.float64 if precision == "fp64" else torch.float32
    model = Transformer(*sizes, level != "eager", HALF.get(precision, master)).to(device, master)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True, capturable=level != "eager")
    scaler = torch.amp.GradScaler(device, init_scale=256.0, enabled=precision == "fp16")
    last_loss = torch.zeros((), device=device)

    def update(batch):
        inputs, sentences, _ = batch
        optimizer.zero_grad()
        with torch.autocast(device, HALF.get(precision), enabled=precision in HALF):
            loss = model(*inputs) / sentences
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        last_loss.copy_(loss.detach())

    pool = pool_of_pairs(corpus, batch_tokens)[every // 2 :: every]
    inputs = [tensors(pairs, level, device) for pairs in pool]
    for batch in inputs if level != "eager" else []:  # compile once, for every length and number of sentences
        for tensor in [*batch[:5], *(batch[5] if level == "packed" else [])]:
            torch._dynamo.maybe_mark_dynamic(tensor, list(range(tensor.dim())))
    batches = [(batch, len(pairs), batch[2]) for batch, pairs in zip(inputs, pool)]  # as_graphs sorts by the third
    graphed = level != "eager" and device == "cuda"
    steps = as_graphs(update, batches) if graphed else [lambda b=b: update(b) for b in batches]
    sentences, tokens = sum(map(len, pool)), sum(len(target) for pairs in pool for _, target in pairs)
    rate = sentences_per_second(steps, sentences / len(pool), device, seconds)
    result = {
        "sentences_per_s": round(rate, 1),
        "target_tokens_per_s": round(rate * tokens / sentences),
        "update_ms": round(1000 * sentences / len(pool) / rate, 2),
        "last_loss": round(last_loss.item(), 2),
    }
    if device == "cuda":
        result["reserved_gib"] = round(torch.cuda.max_memory_reserved() / 2**30, 2)
    return result | (kernel_ms(steps) if profile else {})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--corpus", type=Path, required=True, help="as for yardstick.py")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument(
        "--workloads",
        default=",".join(WORKLOADS),
        help="names, or DIM/FEED_FORWARD/HEADS/LAYERS[+DECODER_LAYERS]/BATCH",
    )
    parser.add_argument("--precisions", default="bf16", help="of fp16, bf16, tf32, fp32, fp64")
    parser.add_argument("--levels", default="eager", help="of eager, compiled, packed")
    parser.add_argument("--seconds", type=float, default=1.0, help="least timed span per cell")
    parser.add_argument("--every", type=int, default=1, help="use every n-th batch of the pool (for CPUs)")
    parser.add_argument("--profile", action="store_true", help="add an update's milliseconds by kind of kernel")
    for name, value in vars(OPTIONS).items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(value), default=value)
    args = parser.parse_args(namespace=OPTIONS)
    torch._dynamo.config.recompile_limit = 64
    for level, precision, workload in itertools.product(
        *(a.split(",") for a in (args.levels, args.precisions, args.workloads))
    ):
        if args.device == "cuda":
            gc.collect()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        result = measure(args.corpus, workload, precision, level, args.device, args.seconds, args.every, args.profile)
        print(json.dumps({"workload": workload, "precision": precision, "level": level, **result}), flush=True)


if __name__ == "__main__":
    main()
