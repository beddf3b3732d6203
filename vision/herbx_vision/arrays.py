"""Names for the arrays that pass between modules."""

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
"""An image, (height, width, 3) RGB, or a batch of them."""

Mask = NDArray[np.bool_]
"""(height, width), true on the specimen."""

Floats = NDArray[np.float32]
