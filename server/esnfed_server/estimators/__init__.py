"""The three ways from sums to a model: exact, under privacy noise, and through a language model."""
