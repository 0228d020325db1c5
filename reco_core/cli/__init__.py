"""The `dpvp` and `gloie` commands."""
