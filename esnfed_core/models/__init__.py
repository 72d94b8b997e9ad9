"""A trained model: its file, its predictions and its scores."""
