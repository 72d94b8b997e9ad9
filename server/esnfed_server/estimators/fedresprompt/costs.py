"""What a run asked of the sites, beside what federated LoRA would have."""

from collections.abc import Mapping, Sequence
from typing import Any

from esnfed_server.estimators.fedresprompt.exchange import Round
from esnfed_server.language_model import LanguageModel

_LORA_RANK = 8
_ADAPTED_PER_LAYER = 2  # attention's queries and values
_FLOAT32 = 4


def compare_costs(
    frozen: LanguageModel, rounds: Sequence[Round], n_sites: int, measured: Mapping[str, Mapping[str, int]]
) -> dict[str, Any]:
    """Our bytes are measured. The rest is arithmetic, at two operations to a multiply-add."""
    last = rounds[-1]
    controller = last.prompter.controller
    # The controller's forward pass, and a backward pass of twice that.
    per_example = 3 * (controller.readout.size + controller.projection.size)
    per_row = sum(reservoir.n_weights for reservoir in last.prompter.features.map.reservoirs)
    adapters = 2 * _LORA_RANK * frozen.width * _ADAPTED_PER_LAYER * frozen.n_layers
    each_way = _FLOAT32 * adapters * len(rounds) * n_sites
    return {
        "fedresprompt": {
            "bytes": {stage: dict(counts) for stage, counts in measured.items()},
            "site_flops_per_example": round(2 * (per_example + per_row * last.rows_per_example)),
        },
        "federated_lora": {
            "assumes": f"rank {_LORA_RANK} on {_ADAPTED_PER_LAYER} square matrices a layer, float32, no "
            "masks, the same rounds, one token for each row, and the model already at every site",
            "bytes": {"to_sites": each_way, "from_sites": each_way},
            # Frozen weights need no gradient of their own, so going back costs as much as going forward.
            "site_flops_per_example": round(4 * frozen.n_parameters * last.rows_per_example),
        },
    }
