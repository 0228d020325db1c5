"""`gloie_plus`, the default basket model."""
