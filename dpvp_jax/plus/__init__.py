"""`dpvp_plus`, the default store model. docs/dpvp-plus.md explains it."""
