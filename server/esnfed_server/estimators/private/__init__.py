"""Training under differential privacy. docs/privacy.md gives the steps and their accounting."""
