"""A site: one institution's data, behind its own policy."""
