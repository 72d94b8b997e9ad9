"""Training under differential privacy. docs/privacy.md gives the steps and their accounting."""

from esnfed_server.private.learning import learn

__all__ = ["learn"]
