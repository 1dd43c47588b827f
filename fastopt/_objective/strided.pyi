from typing import Any

import numpy as np

KINDS: dict[np.dtype[Any], int]
