"""What the store and basket recommenders both need, once."""
