"""What a camera does to a scene, so that sites can differ as real ones do."""

from dataclasses import dataclass

import cv2
import numpy as np

from herbx_vision.arrays import Pixels


@dataclass(frozen=True)
class SimulatedCamera:
    """The defaults are a good camera in a light box."""

    white_balance: tuple[float, float, float] = (1.0, 1.0, 1.0)
    """Gains on red, green and blue."""
    gamma: float = 1.0
    """Above 1 darkens the middle tones."""
    blur_px: float = 0.5
    """The Gaussian's sigma, in pixels of the photo."""
    noise: float = 1.5
    """The standard deviation, in levels of 255."""
    jpeg_quality: int = 92
    scale: float = 1.0

    def shoot(self, frame_rgb: Pixels, rng: np.random.Generator) -> Pixels:
        photo: cv2.typing.MatLike = frame_rgb
        if self.scale != 1:
            method = cv2.INTER_AREA if self.scale < 1 else cv2.INTER_CUBIC
            photo = cv2.resize(photo, None, fx=self.scale, fy=self.scale, interpolation=method)
        if self.blur_px:
            photo = cv2.GaussianBlur(photo, (0, 0), self.blur_px)
        levels = np.outer(np.linspace(0, 1, 256), self.white_balance).clip(0, 1) ** self.gamma
        photo = cv2.LUT(photo, np.rint(255 * levels).astype(np.uint8)[:, None])
        if self.noise:
            grain = rng.standard_normal(photo.shape, np.float32) * self.noise
            photo = cv2.add(photo, grain, dtype=cv2.CV_8U)
        photo_bgr = cv2.cvtColor(photo, cv2.COLOR_RGB2BGR)
        _, jpeg = cv2.imencode(".jpg", photo_bgr, [cv2.IMWRITE_JPEG_QUALITY, self.jpeg_quality])
        return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB), np.uint8)
