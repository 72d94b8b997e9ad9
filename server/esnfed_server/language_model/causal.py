"""A frozen Hugging Face causal model, driven by soft prompts.

It runs in float32: in bfloat16, the gradient of a prompt through SmolLM2 is off by a fifth or more.
"""

import copy
import inspect
from typing import Any

import numpy as np
import torch

from esnfed_core.arrays import Floats
from esnfed_server.language_model.base import LanguageModel, PullBack, Wiring

_TOKENS_AT_ONCE = {"cpu": 256, "cuda": 4096}


class CausalModel(LanguageModel):
    """Takes `network` over, and changes it."""

    def __init__(self, network: Any, wiring: Wiring, whole_vocabulary: bool, device: str | None = None):
        self.wiring = wiring
        self.whole_vocabulary = whole_vocabulary
        self.device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        self.tokens_at_once = _TOKENS_AT_ONCE[self.device]
        self.n_parameters = network.base_model.num_parameters(exclude_embeddings=True)
        self.n_layers = network.config.get_text_config().num_hidden_layers
        if not whole_vocabulary:
            _keep_rows(network.get_output_embeddings(), list(wiring.class_tokens))
        self._network = network.eval().requires_grad_(False).to(self.device)
        if self.device == "cpu" and torch.backends.mkldnn.is_available() and _is_x86():
            _multiply_with_onednn(network)

        embed = network.get_input_embeddings()
        sample = embed(torch.linspace(0, embed.num_embeddings - 1, 1000, device=self.device).long())
        self.width, self.spread = sample.shape[1], float(sample.std())
        # Without a start token in front, the model treats the prompt as one, and barely reads it.
        self._start = embed(torch.tensor([[wiring.start_token]], device=self.device))
        self._classes = torch.tensor(wiring.class_tokens, device=self.device)
        # transformers is renaming this argument.
        arguments = inspect.signature(network.forward).parameters
        self._cache_name = "cache" if "cache" in arguments else "past_key_values"
        self._after_start = None
        if self._cache_name in arguments:
            self._cache_the_start(sample[-4:].reshape(2, 2, -1))

    def linearise(self, prompts: Floats, differentiate: bool) -> tuple[Floats, PullBack]:
        inputs = self._tensor(prompts).requires_grad_(differentiate)
        with torch.set_grad_enabled(differentiate):
            margins = self._margins(inputs)

        def pull_back(weights: Floats) -> Floats:
            return _array(torch.autograd.grad(margins, inputs, self._tensor(weights), retain_graph=True)[0])

        return _array(margins), pull_back

    def _margins(self, prompts: torch.Tensor) -> torch.Tensor:
        options: dict[str, Any] = {"use_cache": self._after_start is not None, "logits_to_keep": 1}
        if self._after_start is None:
            prompts = torch.cat([self._start.expand(len(prompts), -1, -1), prompts], dim=1)
        else:
            options[self._cache_name] = copy.deepcopy(self._after_start)
            options[self._cache_name].batch_repeat_interleave(len(prompts))
        logits: torch.Tensor = self._network(inputs_embeds=prompts, **options).logits[:, -1]
        if not self.whole_vocabulary:
            return logits[:, :-1] - logits[:, -1:]
        others = logits.index_fill(1, self._classes, -torch.inf)
        return logits[:, self._classes] - others.logsumexp(dim=1, keepdim=True)

    def _cache_the_start(self, probe: torch.Tensor) -> None:
        """Compute the start token once for all prompts, if this architecture then gives the same answers."""
        expected = self._margins(probe)
        try:
            output = self._network(inputs_embeds=self._start, use_cache=True)
            self._after_start = getattr(output, self._cache_name)
            found = self._margins(probe.clone().requires_grad_())
            torch.autograd.backward(found.sum())
            agrees = torch.allclose(found, expected, rtol=1e-3, atol=1e-3)
        except (AttributeError, RuntimeError, TypeError, ValueError):
            agrees = False
        if not agrees:
            self._after_start = None

    def _tensor(self, values: Floats) -> torch.Tensor:
        return torch.from_numpy(values.astype(np.float32)).to(self.device)


def _array(tensor: torch.Tensor) -> Floats:
    return tensor.detach().cpu().numpy().astype(np.float64)


def _keep_rows(head: torch.nn.Linear, rows: list[int]) -> None:
    """Shrink the head in place, so that whatever the model does to its logits afterwards still happens."""
    head.weight = torch.nn.Parameter(head.weight[rows])
    if head.bias is not None:
        head.bias = torch.nn.Parameter(head.bias[rows])


def _is_x86() -> bool:
    return torch.backends.cpu.get_cpu_capability().startswith("AVX")


class _FrozenProduct(torch.autograd.Function):
    """x · weightᵀ + bias by oneDNN, which on AMD processors is twice as fast as torch's default, MKL."""

    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> Any:
        context.weight = weight
        return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), weight, bias, "none", [], "")

    @staticmethod
    def backward(context: Any, slope: torch.Tensor) -> Any:
        return _FrozenProduct.apply(slope, context.weight.T, None), None, None


class _FrozenLinear(torch.nn.Linear):
    def forward(self, input: torch.Tensor) -> Any:
        return _FrozenProduct.apply(input, self.weight, self.bias)


def _multiply_with_onednn(network: torch.nn.Module) -> None:
    for layer in network.modules():
        if type(layer) is torch.nn.Linear:
            layer.__class__ = _FrozenLinear
