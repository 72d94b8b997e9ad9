"""Finding and reading a pretrained model without running anything that came with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers
from huggingface_hub import snapshot_download

from esnfed_core.errors import EsnfedError

_WEIGHTS = "model*.safetensors"
_DOWNLOADED = [_WEIGHTS, "*.json", "*.model", "*.txt"]


def folder_of(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name)
    with _explained(f"{name!r:.200} is neither a folder nor a model that Hugging Face serves here"):
        return Path(snapshot_download(name, allow_patterns=_DOWNLOADED, ignore_patterns="*/*"))


def read_tokenizer(folder: Path, name: str) -> Any:
    with _explained(f"The tokenizer of {name} cannot be read"):
        return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


def read_network(folder: Path, name: str) -> Any:
    """We read the weights ourselves, because a config, an index or an adapter can each name a pickle."""
    with _explained(f"The configuration of {name} cannot be read"):
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise EsnfedError(f"{name} is not a causal language model. Choose one that predicts the next token.")
    if any(getattr(part, "quantization_config", None) for part in (config, config.get_text_config())):
        raise EsnfedError(f"{name} is quantised. Choose its unquantised version.")
    if not (files := sorted(folder.glob(_WEIGHTS))):
        raise EsnfedError(f"{name} has no safetensors weights, and others can run code. Convert them first.")
    architecture = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    with _explained(f"The weights of {name} cannot be read"):
        network, report = architecture.from_pretrained(
            None,
            config=config if architecture.config_class is type(config) else config.get_text_config(),
            state_dict={
                key: value for file in files for key, value in safetensors.torch.load_file(file).items()
            },
            dtype=torch.float32,
            # A config could otherwise name kernels to download and run.
            attn_implementation="eager",
            experts_implementation="eager",
            output_loading_info=True,
        )
    if missing := sorted(report["missing_keys"]):
        raise EsnfedError(f"{name} lacks weights such as {missing[0]}. Download or copy it again.")
    return network


@contextmanager
def _explained(problem: str) -> Iterator[None]:
    """These libraries raise many unrelated types, and draw progress bars over the command's own."""
    transformers.logging.disable_progress_bar()
    try:
        yield
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise EsnfedError(
            f"{problem} ({cause}). Name a model that needs no code of its own, or give its folder."
        ) from error
