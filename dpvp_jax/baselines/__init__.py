"""The store models that DPVP is compared with."""
