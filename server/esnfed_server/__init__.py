"""The hub: it asks sites for sums and turns them into a model."""
