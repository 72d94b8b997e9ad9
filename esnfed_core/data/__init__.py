"""A site's rows as a task sees them: examples, their parts, and their features."""
