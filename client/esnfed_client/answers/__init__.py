"""How a site computes each query's answer. Importing a module registers its answers."""

from esnfed_client.answers import private, prompts, rounds, statistics
from esnfed_client.answers.base import answer

__all__ = ["answer", "private", "prompts", "rounds", "statistics"]
