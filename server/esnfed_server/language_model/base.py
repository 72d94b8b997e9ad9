"""What the hub asks of a frozen model, however it is computed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.errors import EsnfedError
from esnfed_core.prompts import cross_entropy
from esnfed_core.settings import Settings

# In units of an ordinary embedding's spread. Trained prompts stay below a hundredth of this.
LARGEST_VALUE = 1e4

# From dL/dmargins to dL/dprompts.
PullBack = Callable[[Floats], Floats]


class Wiring(Settings):
    """Which model, and which of its tokens. The model file keeps it, so that scoring needs no tokenizer."""

    name: str
    start_token: int
    class_tokens: tuple[int, ...]
    class_words: tuple[str, ...]


class LanguageModel(ABC):
    """Prompts are (examples, tokens, width). See `esnfed_core.prompts` for margins."""

    wiring: Wiring
    whole_vocabulary: bool
    width: int
    spread: float  # the standard deviation of the embeddings' values
    tokens_at_once: int
    n_parameters: int  # those that a token is multiplied by, leaving out the output head
    n_layers: int
    device: str

    @abstractmethod
    def linearise(self, prompts: Floats, differentiate: bool) -> tuple[Floats, PullBack]:
        """The margins of one batch. Their pull-back works, as often as asked, if `differentiate`."""

    def margins(self, prompts: Floats) -> Floats:
        return np.concatenate([margins for _, margins, _ in self._batches(prompts, differentiate=False)])

    def jacobians(self, prompts: Floats) -> tuple[Floats, Floats]:
        """Margins and d margins / d prompt, which need no label. One backward pass per margin."""
        found = []
        for _, margins, pull_back in self._batches(prompts, differentiate=True):
            rows = [pull_back(np.tile(unit, (len(margins), 1))) for unit in np.eye(margins.shape[1])]
            found.append((margins, np.stack(rows, axis=1)))
        return _joined(found)

    def gradients(self, prompts: Floats, targets: Floats) -> tuple[Floats, Floats]:
        """Margins and each example's dL/dprompt, in one backward pass."""
        return _joined(
            [
                (margins, pull_back(cross_entropy(margins, targets[rows])[1]))
                for rows, margins, pull_back in self._batches(prompts, differentiate=True)
            ]
        )

    def check(self, prompts: Floats, origin: str = "A prompt") -> None:
        if prompts.ndim != 3 or prompts.shape[2] != self.width or not prompts.size:
            raise EsnfedError(
                f"{origin} has the shape {prompts.shape}, but {self.wiring.name} takes "
                f"(examples, tokens, {self.width}). Use the language model that it was made for."
            )
        if not np.isfinite(prompts).all():
            raise EsnfedError(f"{origin} holds NaN or infinity. Check the data, or lower strategy.step_size.")
        if np.abs(prompts).max() > LARGEST_VALUE * self.spread:
            raise EsnfedError(
                f"{origin} is too large: a value is over {LARGEST_VALUE:,.0f} times an ordinary token's. "
                "Check the data for values in the wrong unit, or lower strategy.step_size."
            )

    def _batches(self, prompts: Floats, differentiate: bool) -> Iterator[tuple[slice, Floats, PullBack]]:
        self.check(prompts)
        n_batches = -(-len(prompts) // max(self.tokens_at_once // prompts.shape[1], 1))
        size = -(-len(prompts) // n_batches)
        for first in range(0, len(prompts), size):
            rows = slice(first, first + size)
            margins, pull_back = self.linearise(prompts[rows], differentiate)
            if not np.isfinite(margins).all():
                raise EsnfedError(f"{self.wiring.name} gave logits that are not finite. Use another model.")
            yield rows, margins, pull_back


def _joined(batches: list[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
    margins, gradients = zip(*batches, strict=True)
    return np.concatenate(margins), np.concatenate(gradients)
