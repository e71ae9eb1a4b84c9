"""How the Transformer's parameters are stacked for its passes."""

from nmt.engine.queues import Lane
from nmt.engine.weights import Layout, Update
from nmt.model.transformer.config import TransformerConfig

BLOCKS = {"encoder": ("attention", "feed_forward"), "decoder": ("attention", "cross_attention", "feed_forward")}


def depth(config: TransformerConfig, stack: str) -> int:
    return config.encoder_layers if stack == "encoder" else config.decoder_layers


def _stack(config: TransformerConfig, stack: str) -> dict[str, list[str]]:
    """Each matrix over all layers, and then every vector in one block."""
    modules = [f"{block}.{part}" for block in BLOCKS[stack] for part in ("input", "output", "norm")]
    modules += ["cross_attention.memory"] * (stack == "decoder")
    blocks, vectors = {}, [f"{stack}.norm.weight", f"{stack}.norm.bias"] * (config.norm == "pre")
    for module in modules:
        names = [f"{stack}.layers.{layer}.{module}" for layer in range(depth(config, stack))]
        vectors += [f"{name}.bias" for name in names]
        if module.endswith("norm"):
            vectors += [f"{name}.weight" for name in names]
        else:
            blocks[f"{stack}.{module}"] = [f"{name}.weight" for name in names]
    return blocks | {f"{stack}.vectors": vectors}


def embedding_blocks(config: TransformerConfig) -> dict[str, str]:
    """For the two embeddings and the output layer, the block that holds each."""
    target = "source_embedding" if config.share_embeddings else "target_embedding"
    return {"encoder": "source_embedding", "decoder": target, "output": target if config.tie_embeddings else "output"}


def layout(config: TransformerConfig) -> Layout:
    held_in = embedding_blocks(config)
    groups = {"source_embedding": {"source_embedding": ["encoder.embedding.weight"]}}
    groups |= {stack: _stack(config, stack) for stack in BLOCKS}
    if not config.share_embeddings:
        groups["target_embedding"] = {"target_embedding": ["decoder.embedding.weight"]}
    groups["output"] = {} if config.tie_embeddings else {"output": ["decoder.output.weight"]}
    groups["output"]["output_bias"] = ["decoder.output.bias"]
    # The next pass needs the encoder's weights at once. The others are updated while the encoder runs.
    updates = (
        Update(Lane.MAIN, ("source_embedding", "encoder")),
        Update(Lane.SIDE, tuple(group for group in ("decoder", "target_embedding", "output") if group in groups)),
    )
    looked_up = {held_in["encoder"], held_in["decoder"]} - {held_in["output"]}
    return Layout(groups, updates, tuple(sorted(looked_up)))
