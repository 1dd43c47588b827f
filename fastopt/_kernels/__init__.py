"""The compiled step: the rules, the SIMD loops around them, and the threads above."""
