"""Other ways from terms to a model: shrink them, boost them, edit them or refit them."""
