from typing import Any

class Jacobian:
    matrix: Any
