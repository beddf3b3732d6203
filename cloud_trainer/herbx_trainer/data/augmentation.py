"""The same seed as another station might see it. All chance comes from the generator given."""

from dataclasses import replace

import cv2
import numpy as np
from cv2.typing import MatLike

from herbx_protocol.manifest import Preprocessing
from herbx_trainer.recipe import AugmentationRecipe
from herbx_vision.arrays import Pixels
from herbx_vision.model.inputs import outline, rotation, to_input
from herbx_vision.photo.cutouts import WINDOW_SCALE, Cutout, resize
from herbx_vision.synthetic.camera import SimulatedCamera


def augment(
    cutout: Cutout,
    preprocessing: Preprocessing,
    recipe: AugmentationRecipe,
    rng: np.random.Generator,
) -> Pixels:
    if recipe.field:
        cutout = in_the_field(cutout, preprocessing.size_px, rng)
    if recipe.scale_jitter:
        factor = rng.uniform(1 - recipe.scale_jitter, 1 + recipe.scale_jitter)
        cutout = replace(cutout, scale=cutout.scale * factor)
        preprocessing = preprocessing.model_copy(update={"fill": preprocessing.fill * factor})
    if not recipe.field:
        return to_input(cutout, preprocessing)
    return to_input(cutout, preprocessing, _slip(rng))


def library_view(
    cutout: Cutout, preprocessing: Preprocessing, view: int, rng: np.random.Generator
) -> Pixels:
    """View 0 is the piece as it lay. Of each next three, one is turned and two are shot anew."""
    if view == 0:
        return to_input(cutout, preprocessing)
    if is_same_camera(view):
        rgb, alpha, scale = _turn(cutout, round(1.5 * preprocessing.size_px), rng)
        cutout = Cutout(np.asarray(rgb, np.uint8), (alpha > 127) * np.uint8(255), scale)
    else:
        cutout = in_the_field(cutout, preprocessing.size_px, rng)
        cutout = replace(cutout, rgb=_processed(cutout.rgb, rng))
    return to_input(cutout, preprocessing, _slip(rng))


def is_same_camera(view: int) -> bool:
    return view == 0 or view % 3 == 1


def _slip(rng: np.random.Generator) -> float:
    """Aligning undoes a turn, so its slips are shown instead: a tilt, or the wrong end first."""
    return float(rng.normal(0, 0.1) + np.pi * rng.integers(2))


def _processed(rgb: Pixels, rng: np.random.Generator) -> Pixels:
    """Sharpened, saturated and brightened, as a phone does to its photos."""
    image: MatLike = rgb
    if rng.random() < 0.5:
        soft = cv2.GaussianBlur(image, (0, 0), len(image) * rng.uniform(0.005, 0.02))
        image = cv2.addWeighted(image, 1 + (amount := rng.uniform(0.3, 1.5)), soft, -amount, 0)
    grey = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    saturation, gain = np.exp(rng.normal(0, 0.25)), np.exp(rng.uniform(-0.15, 0.3))
    mixed = cv2.addWeighted(image, saturation * gain, grey, (1 - saturation) * gain, 0)
    return np.asarray(mixed, np.uint8)


def half_turn(cutout: Cutout) -> Cutout:
    return Cutout(cutout.rgb[::-1, ::-1].copy(), cutout.mask[::-1, ::-1].copy(), cutout.scale)


def in_the_field(cutout: Cutout, size_px: int, rng: np.random.Generator) -> Cutout:
    """Turned, laid on another tray, shot nearer or further by another camera, and masked anew."""
    side = round(size_px * rng.uniform(0.55, 1.5))
    rgb, alpha, scale = _turn(cutout, side, rng)
    if rng.random() < 0.5:
        # The tray is masked away later, but bleeds into the seed's rim first.
        tray = np.full_like(rgb, (rng.uniform(0, 255) * rng.uniform(0.7, 1, 3)).astype(np.uint8))
        share = alpha.astype(np.float32) / 255
        rgb = cv2.blendLinear(rgb, tray, share, 1 - share)
    photo = np.asarray(rgb, np.uint8)
    if rng.random() < 0.85:
        photo = _random_camera(rng).shoot(photo, rng)
    return Cutout(photo, _relocate(alpha, rng), scale)


def _turn(cutout: Cutout, side: int, rng: np.random.Generator) -> tuple[MatLike, MatLike, float]:
    """At any angle, perhaps mirrored, and framed by its new extent as `cut` would frame it."""
    source = min(len(cutout.rgb), 2 * side - 1)
    rgb, mask = resize(cutout.rgb, source), resize(cutout.mask, source)
    turn = rotation(rng.uniform(0, 2 * np.pi))
    turn[0] *= rng.choice([-1, 1])
    points = outline(mask) @ turn.T
    low, high = points.min(axis=0), points.max(axis=0)
    zoom = side / (((high - low).max() + 2) * WINDOW_SCALE)
    shift = (side - 1) / 2 - zoom * (low + high) / 2
    warp = np.column_stack([zoom * turn, shift])
    scale = cutout.scale * len(cutout.rgb) / source / zoom
    return cv2.warpAffine(rgb, warp, (side, side)), cv2.warpAffine(mask, warp, (side, side)), scale


def _random_camera(rng: np.random.Generator) -> SimulatedCamera:
    exposure = np.exp(rng.uniform(-0.3, 0.2))
    red, green, blue = exposure * np.exp(rng.normal(0, (0.13, 0.05, 0.13)))
    return SimulatedCamera(
        white_balance=(red, green, blue),
        gamma=np.exp(rng.normal(0, 0.2)),
        blur_px=rng.uniform(0.3, 1.4) * (rng.random() < 0.7),
        noise=rng.uniform(0, 7) * (rng.random() < 0.6),
        jpeg_quality=int(rng.integers(55, 98)),
    )


def _relocate(alpha: MatLike, rng: np.random.Generator) -> Pixels:
    """The outline as a locator might draw it: smoother, a little wide or tight, and wavering."""
    side = len(alpha)
    soft = cv2.GaussianBlur(alpha, (0, 0), side * rng.uniform(0.004, 0.018))
    levels = rng.normal(rng.uniform(80, 190), 25, (6, 6)).clip(20, 235).astype(np.uint8)
    return np.asarray(cv2.compare(soft, cv2.resize(levels, (side, side)), cv2.CMP_GT), np.uint8)
