"""The split computation against torch's autograd over the whole chain, on an untouched network."""

import copy

import numpy as np
import pytest
import torch

from esnfed_core.errors import EsnfedError
from esnfed_core.prompts import Controller, adam_step, cross_entropy
from esnfed_server.language_model import open_language_model
from esnfed_server.language_model.base import Wiring
from esnfed_server.language_model.causal import CausalModel
from support.language_models import ARCHITECTURES, WIDTH, tiny_network

CLASS_TOKENS = [7, 3, 11]
WIRING = Wiring(name="tiny", start_token=0, class_tokens=CLASS_TOKENS, class_words=())
CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))


def example(n_tokens, width):
    random = np.random.default_rng(0)
    shapes = [(6, 4), (4, n_tokens, width), (n_tokens, width)]
    controller = Controller(*(0.3 * random.standard_normal(shape) for shape in shapes))
    return controller, random.standard_normal((7, 6)), random.integers(3, size=7)


def end_to_end(network, controller, features, labels, whole_vocabulary):
    readout, projection, mean = parts = [torch.tensor(part).float().requires_grad_() for part in controller]
    prompts = mean + torch.einsum("nf,fk,ktd->ntd", torch.tensor(features).float(), readout, projection)
    start = network.get_input_embeddings()(torch.zeros(len(features), 1, dtype=torch.long))
    logits = network(inputs_embeds=torch.cat([start, prompts], dim=1)).logits[:, -1]
    if whole_vocabulary:
        loss = torch.nn.functional.cross_entropy(logits, torch.tensor(CLASS_TOKENS)[labels])
    else:
        loss = torch.nn.functional.cross_entropy(logits[:, CLASS_TOKENS], torch.tensor(labels))
    return loss.item(), [gradient.numpy() for gradient in torch.autograd.grad(loss, parts)]


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize(("n_tokens", "whole_vocabulary"), [(1, False), (3, False), (2, True)])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_gradients_equal_end_to_end_autograd(architecture, n_tokens, whole_vocabulary, device):
    network = tiny_network(architecture)
    frozen = CausalModel(copy.deepcopy(network), WIRING, whole_vocabulary, device)
    frozen.tokens_at_once = 4
    controller, features, labels = example(n_tokens, WIDTH)
    loss, expected = end_to_end(network, controller, features, labels, whole_vocabulary)

    prompts, targets = controller.prompts(features), np.eye(3)[labels]
    margins, jacobians = frozen.jacobians(prompts)
    losses, residuals = cross_entropy(margins, targets)
    assert losses.mean() == pytest.approx(loss, rel=1e-4)
    np.testing.assert_allclose(frozen.margins(prompts), margins, atol=1e-4)
    for by_prompt in (np.einsum("nc,nctd->ntd", residuals, jacobians), frozen.gradients(prompts, targets)[1]):
        for found, wanted in zip(controller.gradient(features, by_prompt), expected, strict=True):
            assert np.linalg.norm(found - wanted) < 1e-4 * np.linalg.norm(wanted)


def test_the_start_token_is_not_computed_again_for_each_prompt():
    network, lengths = tiny_network(), []
    frozen = CausalModel(network, WIRING, False)
    network.model.layers[0].mlp.register_forward_pre_hook(
        lambda _, inputs: lengths.append(inputs[0].shape[1])
    )
    frozen.margins(np.ones((5, 1, WIDTH)))
    assert lengths == [1]


@pytest.mark.parametrize("whole_vocabulary", [False, True])
def test_the_stand_in_matches_finite_differences(whole_vocabulary):
    frozen = open_language_model("linear", 3, whole_vocabulary=whole_vocabulary)
    prompts, nudge = np.random.default_rng(0).standard_normal((2, 5, 2, frozen.width))
    change = (frozen.margins(prompts + 1e-5 * nudge) - frozen.margins(prompts - 1e-5 * nudge)) / 2e-5
    np.testing.assert_allclose(
        np.einsum("nctd,ntd->nc", frozen.jacobians(prompts)[1], nudge), change, atol=1e-7
    )


def test_adam_matches_torch():
    gradients = np.random.default_rng(0).standard_normal((5, 4))
    theirs = torch.zeros(4, dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.Adam([theirs], lr=1, betas=(0.9, 0.99))
    ours, moments = np.zeros(4), np.zeros((2, 4))
    for step, gradient in enumerate(gradients, 1):
        theirs.grad = torch.tensor(gradient)
        optimiser.step()
        ours += adam_step(gradient, moments, step)
    np.testing.assert_allclose(ours, theirs.detach())


@pytest.mark.parametrize(
    ("prompts", "complaint"),
    [
        (np.ones((2, 1, 63)), "has the shape"),
        (np.ones((2, 64)), "has the shape"),
        (np.full((2, 1, 64), np.nan), "NaN or infinity"),
        (np.full((2, 1, 64), 1e30), "too large"),
    ],
)
def test_bad_prompts_are_refused(prompts, complaint):
    with pytest.raises(EsnfedError, match=complaint):
        open_language_model("linear", 2).jacobians(prompts)
