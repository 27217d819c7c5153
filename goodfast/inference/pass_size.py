"""How much one pass of a model takes on each kind of device."""

TOKENS_AT_ONCE = {"cpu": 4096, "cuda": 2**17}
