"""The hub's half of FedResPrompt. Nothing outside this package imports torch."""

import string
from collections.abc import Callable, Sequence
from importlib.util import find_spec

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.errors import EsnfedError
from esnfed_core.models.model import Model
from esnfed_core.models.readouts import Link
from esnfed_core.prompts import outcome_logits, project
from esnfed_core.scores.calibration import probabilities
from esnfed_protocols.strategy.prompt import MAX_TOKENS
from esnfed_server.language_model.base import LanguageModel, Wiring
from esnfed_server.language_model.linear import VOCABULARY, LinearModel

STAND_IN = "linear"
_AUTOMATIC_WORDS = string.ascii_uppercase + string.ascii_lowercase + string.digits
# In log-odds. Processors and library versions differ by far less, and other weights by far more.
_SAME_ANSWER = 0.05
_EXAMPLES_AT_ONCE = 4096

__all__ = ["STAND_IN", "LanguageModel", "class_logits", "link_of", "open_language_model"]


def open_language_model(
    name: str, n_classes: int, words: Sequence[str] | None = None, *, whole_vocabulary: bool = False
) -> LanguageModel:
    """`name` is on Hugging Face, or a folder. `words` stand for the classes, and by default are letters."""
    if name == STAND_IN:
        return _open(_wire(name, lambda word: list(word.encode()), 0, n_classes, words), whole_vocabulary)
    _require_extra()
    from esnfed_server.language_model.pretrained import folder_of, read_tokenizer

    tokenizer = read_tokenizer(folder_of(name), name)

    def encode(word: str) -> list[int]:
        tokens: list[int] = tokenizer.encode(word, add_special_tokens=False)
        return [] if tokenizer.unk_token_id in tokens else tokens

    start = next(token for token in (tokenizer.bos_token_id, tokenizer.eos_token_id, 0) if token is not None)
    return _open(_wire(name, encode, start, n_classes, words), whole_vocabulary)


def link_of(model: Model, language_model: str | None = None) -> Link:
    """What `model.predict` needs as `link`. `language_model` says where it is now, if it has moved."""
    damaged = EsnfedError("The model file does not describe a prompt controller. Train it again.")
    try:
        wiring = Wiring.model_validate(model.about["language_model"])
        projection, mean_prompt, expected = (
            model.attachments[name] for name in ("projection", "mean_prompt", "mean_prompt_logits")
        )
    except (KeyError, TypeError, ValueError):
        raise damaged from None
    n_classes = model.task.n_targets
    fits = all(projection.shape == (each.weights.shape[1], *mean_prompt.shape) for each in model.members)
    if not fits or len(wiring.class_tokens) != n_classes or expected.shape != (n_classes,):
        raise damaged
    if mean_prompt.ndim != 2 or len(mean_prompt) > MAX_TOKENS:
        raise damaged
    frozen = _open(wiring.model_copy(update={"name": language_model or wiring.name}), whole_vocabulary=False)
    if not np.abs(class_logits(frozen, mean_prompt[None]) - expected).max() <= _SAME_ANSWER:
        raise EsnfedError(
            f"{frozen.wiring.name} does not answer as it did in training, so its weights have changed. "
            "Point to a copy of the original, or train again."
        )

    def link(bottleneck: Floats) -> Floats:
        pieces = np.array_split(bottleneck, len(bottleneck) // _EXAMPLES_AT_ONCE + 1)
        logits = [class_logits(frozen, project(piece, projection, mean_prompt)) for piece in pieces]
        return probabilities(np.concatenate(logits), None)

    return link


def class_logits(model: LanguageModel, prompts: Floats) -> Floats:
    """Each class's logit less the last one's, whichever loss the model was opened for."""
    logits = outcome_logits(model.margins(prompts))[:, : len(model.wiring.class_tokens)]
    return logits - logits[:, -1:]


def _open(wiring: Wiring, whole_vocabulary: bool) -> LanguageModel:
    if wiring.name == STAND_IN:
        _check_tokens(wiring, VOCABULARY)
        return LinearModel(wiring, whole_vocabulary)
    _require_extra()
    from esnfed_server.language_model.causal import CausalModel
    from esnfed_server.language_model.pretrained import folder_of, read_network

    network = read_network(folder_of(wiring.name), wiring.name)
    _check_tokens(wiring, network.get_input_embeddings().num_embeddings)
    return CausalModel(network, wiring, whole_vocabulary)


def _wire(
    name: str, encode: Callable[[str], list[int]], start: int, n_classes: int, words: Sequence[str] | None
) -> Wiring:
    chosen: dict[int, str] = {}
    for word in words or _AUTOMATIC_WORDS:
        tokens = encode(word)
        if len(tokens) == 1 and tokens[0] not in chosen:
            chosen[tokens[0]] = word
        elif words:
            fault = f"the same token as {chosen[tokens[0]]!r}" if len(tokens) == 1 else "not a single token"
            raise EsnfedError(
                f"In {name}, the class word {word!r:.80} is {fault}. Choose another, or leave "
                "strategy.class_words out to have tokens chosen for you."
            )
    if len(chosen) < n_classes:
        raise EsnfedError(f"{name} has too few one-letter tokens. Set strategy.class_words, one per class.")
    class_tokens, class_words = zip(*list(chosen.items())[:n_classes], strict=True)
    return Wiring(name=name, start_token=start, class_tokens=class_tokens, class_words=class_words)


def _check_tokens(wiring: Wiring, vocabulary: int) -> None:
    if not all(0 <= token < vocabulary for token in (wiring.start_token, *wiring.class_tokens)):
        raise EsnfedError(f"The class tokens are not in the vocabulary of {wiring.name}. Check the model.")


def _require_extra() -> None:
    if not (find_spec("torch") and find_spec("transformers")):
        raise EsnfedError(
            "A language model needs torch and transformers: pip install 'esnfed-flower[llm]'. "
            f'To try the strategy without them, set strategy.model = "{STAND_IN}".'
        )
