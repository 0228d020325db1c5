"""Runs a `dpvp` or `gloie` command on several processes or hosts: `python -m launch --help`."""
