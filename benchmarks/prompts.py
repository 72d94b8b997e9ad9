"""Examples a second through the hub's language model, loss and prompt gradient included.

Usage: python benchmarks/prompts.py          against esnfed's TransformersLM, on SmolLM2-135M
       python benchmarks/prompts.py cuda     CUDA against this CPU, on random weights of Qwen2.5-0.5B's shape
"""

import copy
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import transformers

from esnfed_core.arrays import Floats
from esnfed_server.language_model import LanguageModel, open_language_model
from esnfed_server.language_model.base import Wiring
from esnfed_server.language_model.causal import CausalModel

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BATCH = 96  # three sites at the default strategy.batch
PEER_EXAMPLES = 8  # it takes one at a time
REPEATS = 2


def rate(work: Callable[[], object], n_examples: int) -> float:
    seconds = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return n_examples / min(seconds)


def batch_for(model: LanguageModel, n_tokens: int, size: int = BATCH) -> tuple[Floats, Floats]:
    random, n_classes = np.random.default_rng(0), len(model.wiring.class_tokens)
    prompts = model.spread * random.standard_normal((size, n_tokens, model.width))
    return prompts, np.eye(n_classes)[random.integers(n_classes, size=size)]


def our_rates(model: LanguageModel, prompts: Floats, targets: Floats) -> tuple[float, float]:
    """With labels sent, and with labels kept at the site."""
    sent, kept = partial(model.gradients, prompts, targets), partial(model.jacobians, prompts)
    return rate(sent, len(prompts)), rate(kept, len(prompts))


def against_peer() -> None:
    from esnfed.llm_orchestration import TransformersLM

    peer = TransformersLM(MODEL)

    def peer_gradients(model: LanguageModel, prompts: Floats, targets: Floats) -> None:
        tokens = list(model.wiring.class_tokens)
        for prompt, label in zip(prompts[:PEER_EXAMPLES], targets.argmax(axis=1), strict=False):
            if model.whole_vocabulary:
                peer.loss_and_grad(prompt, tokens[label])
            else:
                peer.restricted_loss_and_grad(prompt, tokens, label)

    print("| Loss | Tokens | esnfed | Labels sent | Ratio | Labels kept | Ratio |\n" + "|---" * 7 + "|")
    for n_classes, whole_vocabulary in ((2, False), (9, False), (2, True)):
        model = open_language_model(MODEL, n_classes, whole_vocabulary=whole_vocabulary)
        loss = f"{'Whole vocabulary, ' * whole_vocabulary}{n_classes} classes"
        for n_tokens in (1, 4):
            batch = batch_for(model, n_tokens)
            theirs = rate(partial(peer_gradients, model, *batch), PEER_EXAMPLES)
            ours = " | ".join(f"{each:.0f} | {each / theirs:.1f}×" for each in our_rates(model, *batch))
            print(f"| {loss} | {n_tokens} | {theirs:.1f} | {ours} |", flush=True)


def cuda_against_cpu() -> None:
    torch.manual_seed(0)
    config = transformers.Qwen2Config(
        hidden_size=896,
        intermediate_size=4864,
        num_hidden_layers=24,
        num_attention_heads=14,
        num_key_value_heads=2,
        tie_word_embeddings=True,
    )
    network = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    print(f"{torch.cuda.get_device_name()}, against {torch.get_num_threads()} CPU threads\n")
    print("| Classes | Tokens | Batch | CPU, labels sent | kept | CUDA, labels sent | kept | Difference |")
    print("|---" * 8 + "|")
    for n_classes in (2, 9):
        wiring = Wiring(name="random", start_token=0, class_tokens=range(1, n_classes + 1), class_words=())
        pair = [CausalModel(copy.deepcopy(network), wiring, False, device) for device in ("cpu", "cuda")]
        for n_tokens, size in ((1, BATCH), (4, BATCH), (1, 1024)):
            batch = batch_for(pair[0], n_tokens, size)
            on_cpu, on_cuda = (model.gradients(*batch)[1] for model in pair)
            error = np.linalg.norm(on_cuda - on_cpu) / np.linalg.norm(on_cpu)
            rates = " | ".join(f"{each:,.0f}" for model in pair for each in our_rates(model, *batch))
            print(f"| {n_classes} | {n_tokens} | {size:,} | {rates} | {error:.0e} |", flush=True)


if __name__ == "__main__":
    cuda_against_cpu() if sys.argv[1:] == ["cuda"] else against_peer()
