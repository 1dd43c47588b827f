"""One call of `minimize`, from its arguments through the loop in `loop.py` to its result."""
