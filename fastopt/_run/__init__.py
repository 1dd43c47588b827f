"""One run of `minimize`: the loop in `loop.py`, and the parts that it calls."""
