"""Sums over sites: who takes part, the masks, and the checkpoint."""
