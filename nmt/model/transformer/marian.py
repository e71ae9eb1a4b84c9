"""The one place that maps the parameters of transformers' MarianMTModel to ours."""

from nmt.model.transformer.config import TransformerConfig
from nmt.model.transformer.passes.layout import BLOCKS, depth

SPECIAL_PIECES = "</s>", "<unk>", "<pad>"
START_POSITIONS = "model.decoder.embed_positions.weight"
# Ours, and the modules that are stacked to form it.
MODULES = {
    "attention.input": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "attention.output": ("self_attn.out_proj",),
    "attention.norm": ("self_attn_layer_norm",),
    "cross_attention.input": ("encoder_attn.q_proj",),
    "cross_attention.memory": ("encoder_attn.k_proj", "encoder_attn.v_proj"),
    "cross_attention.output": ("encoder_attn.out_proj",),
    "cross_attention.norm": ("encoder_attn_layer_norm",),
    "feed_forward.input": ("fc1",),
    "feed_forward.output": ("fc2",),
    "feed_forward.norm": ("final_layer_norm",),
}


def layer_parameters(config: TransformerConfig) -> dict[str, list[str]]:
    """Each parameter of our layers, and theirs that are stacked to form it."""
    return {
        f"{stack}.layers.{layer}.{ours}.{kind}": [f"model.{stack}.layers.{layer}.{module}.{kind}" for module in theirs]
        for stack, blocks in BLOCKS.items()
        for layer in range(depth(config, stack))
        for ours, theirs in MODULES.items()
        if ours.partition(".")[0] in blocks
        for kind in ("weight", "bias")
    }
