"""How the Nematus model's parameters are stacked for its passes."""

from nmt.engine.queues import Lane
from nmt.engine.weights import Layout, Update
from nmt.model.nematus.config import NematusConfig

GROUPS = {
    "source_embedding": {"source_embedding": ["encoder.embedding.weight"]},
    "encoder": {
        "encoder_input": ["encoder.forward_cell.input.weight", "encoder.backward_cell.input.weight"],
        "encoder_bias": ["encoder.forward_cell.input.bias", "encoder.backward_cell.input.bias"],
        "encoder_recurrent": ["encoder.forward_cell.recurrent.weight", "encoder.backward_cell.recurrent.weight"],
    },
    "target_embedding": {"target_embedding": ["decoder.embedding.weight"]},
    "decoder": {
        "memory": [
            "decoder.second_cell.input.weight",
            "decoder.attention.key.weight",
            "decoder.readout.context.weight",
        ],
        "initial": ["decoder.initial.weight"],
        "initial_bias": ["decoder.initial.bias"],
        "previous": ["decoder.first_cell.input.weight", "decoder.readout.previous.weight"],
        "previous_bias": ["decoder.first_cell.input.bias", "decoder.readout.previous.bias"],
        "first_recurrent": ["decoder.first_cell.recurrent.weight"],
        "middle": ["decoder.second_cell.recurrent.weight", "decoder.attention.query.weight"],
        "middle_bias": ["decoder.second_cell.recurrent.bias", "decoder.attention.query.bias"],
        "score": ["decoder.attention.score.weight"],
        "readout_state": ["decoder.readout.state.weight"],
    },
    "output": {"output": ["decoder.output.weight"], "output_bias": ["decoder.output.bias"]},
}
# The next pass needs the encoder's weights at once. The others are updated while the encoder runs.
UPDATES = (
    Update(Lane.MAIN, ("source_embedding", "encoder")),
    Update(Lane.SIDE, ("decoder", "target_embedding")),
    Update(Lane.EXCHANGE, ("output",)),
)


def layout(config: NematusConfig) -> Layout:
    groups, looked_up = dict(GROUPS), ["source_embedding"]
    if config.tie_embeddings:
        groups["output"] = {"output_bias": GROUPS["output"]["output_bias"]}
    else:
        looked_up.append("target_embedding")
    return Layout(groups, UPDATES, tuple(looked_up), single_rows=("decoder.attention.score.weight",))
