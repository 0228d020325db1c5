"""The basket models that GLOIE is compared with."""
