"""Invented objects that a locator must find: seeds, beans, roots, fragments and coins."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from herbx_vision.arrays import Floats
from herbx_vision.synthetic.seeds import smooth_noise

_SHAPES = {"seed": 0.6, "fragment": 0.09, "shrivelled": 0.08, "root": 0.13, "lobed": 0.03}
_SHAPES |= {"coin": 0.07}
_MARKS = {"patches": 0.3, "speckles": 0.2, "stripes": 0.12, "crease": 0.3, "split": 0.17}
_MARKS |= {"hilum": 0.25, "rim": 0.15, "wrinkles": 0.3, "rings": 0.06, "cells": 0.1}
_SUPERSAMPLING = 3


@dataclass(frozen=True)
class Species:
    """What the objects of one kind have in common."""

    shape: str
    aspect: float
    colour: Floats
    second_colour: Floats
    marks: frozenset[str]
    plumpness: float


@dataclass(frozen=True)
class Sprite:
    paint: Floats
    """(side, side, 4): red, green and blue in 0..1, and height in pixels."""
    form: Floats
    """(side, side, 2): opacity, and the core that stays apart when objects touch."""
    width_px: float
    """Of the largest circle that fits inside."""


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def any_colour(rng: Generator) -> Floats:
    return rng.uniform(0.03, 1, 3).astype(np.float32)


def natural_colour(rng: Generator) -> Floats:
    """Mostly browns, reds and greens, from nearly black to ivory."""
    if rng.random() < 0.12:
        return any_colour(rng)
    saturation, value = [
        (rng.uniform(0.2, 0.85), rng.uniform(0.2, 0.9)),
        (rng.uniform(0, 0.3), rng.uniform(0.65, 1)),
        (rng.uniform(0, 0.6), rng.uniform(0.04, 0.25)),
    ][rng.choice(3, p=[0.58, 0.24, 0.18])]
    hsv = np.array([[[rng.normal(28, 22) % 360, saturation, value]]], np.float32)
    return np.asarray(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)[0, 0], np.float32)


def invent_species(rng: Generator) -> Species:
    return Species(
        shape=str(rng.choice(list(_SHAPES), p=list(_SHAPES.values()))),
        aspect=max(1.0, log_uniform(rng, 0.9, 2.2 if rng.random() < 0.85 else 4)),
        colour=natural_colour(rng),
        second_colour=natural_colour(rng),
        marks=frozenset(mark for mark, chance in _MARKS.items() if rng.random() < chance),
        plumpness=log_uniform(rng, 0.25, 1.2),
    )


def draw_sprite(rng: Generator, species: Species, width_px: float, longest_px: float) -> Sprite:
    """One object, lying along x, about `width_px` wide unless it would pass `longest_px`."""
    polygons = _root(rng) if species.shape == "root" else [_outline(rng, species)]
    points = np.concatenate(polygons)
    middle, extent = (points.max(0) + points.min(0)) / 2, np.ptp(points, axis=0).max()
    radius = min(width_px / 2, longest_px / extent)
    side = math.ceil(extent * radius) + 4
    canvas = np.zeros((side * _SUPERSAMPLING,) * 2, np.uint8)
    for polygon in polygons:
        corners = ((polygon - middle) * radius + side / 2) * _SUPERSAMPLING
        cv2.fillPoly(canvas, [corners.astype(np.int32)], 255)
    alpha = cv2.resize(canvas, (side, side), interpolation=cv2.INTER_AREA).astype(np.float32) / 255
    depth = cv2.distanceTransform((alpha > 0.5).astype(np.uint8), cv2.DIST_L2, 5)
    deepest = max(float(depth.max()), 1.0)
    # Judged against the depth nearby, so that a core runs unbroken through a root's thin parts.
    nearby = cv2.dilate(depth, np.ones((2 * round(0.35 * deepest) + 1,) * 2, np.uint8))
    core = (depth > 0.5 * nearby) & (depth > min(1.2, deepest - 0.1))

    inward = np.minimum(depth / deepest * (8 if species.shape == "coin" else 1), 1)
    height = cv2.blur(np.sqrt(inward * (2 - inward)), (1 + 2 * round(deepest / 6),) * 2)
    height *= deepest * (0.12 if species.shape == "coin" else species.plumpness)
    rgb, relief = _coat(rng, species, (depth / deepest).astype(np.float32), deepest)
    return Sprite(
        np.dstack([rgb, height + relief]).astype(np.float32),
        np.dstack([alpha, core]).astype(np.float32),
        2 * deepest,
    )


def _outline(rng: Generator, species: Species) -> Floats:
    """A closed curve of about unit half-width."""
    turn = np.linspace(0, math.tau, 72, endpoint=False)
    radius, aspect = np.ones(72), species.aspect * rng.uniform(0.92, 1.12)
    if species.shape == "coin":
        return np.stack([np.cos(turn), np.sin(turn) * rng.uniform(0.93, 1)], 1).astype(np.float32)
    if species.shape == "fragment":
        corners = int(rng.integers(4, 10))
        turn = (np.arange(corners) + rng.uniform(-0.35, 0.35, corners)) * math.tau / corners
        radius = rng.uniform(0.85, 1.4, corners)
    elif species.shape == "lobed":
        radius = 1.4 + rng.uniform(0.15, 0.6) * np.cos(rng.integers(3, 9) * turn)
        aspect = min(aspect, 1.3)
    roughness = log_uniform(rng, 0.01, 0.12)
    if species.shape == "shrivelled":
        roughness = rng.uniform(0.15, 0.45)
    for order in (2, 3, 4, 5, 8, 13):
        radius += rng.normal(0, roughness / order) * np.cos(order * turn + rng.uniform(0, 7))
    x, y = radius * np.cos(turn), radius * np.sin(turn)
    y *= (1 + rng.normal(0, 0.12) * x) * (1 + rng.uniform(-0.3, 0.3) * x**2)  # Egg; blunt, pointed.
    if rng.random() < 0.3:
        y += rng.uniform(0, 0.4) * min(aspect - 1, 1.5) * x**2  # Kidney.
    if rng.random() < 0.12:
        x = np.minimum(x, rng.uniform(0.1, 0.7) + rng.normal(0, 0.3) * y)  # Broken.
    return np.stack([x * aspect, y], 1).astype(np.float32)


def _root(rng: Generator) -> list[Floats]:
    """A crooked, knobbly stem with up to three branches, each of them one polygon."""
    limbs, start, heading = [], np.zeros(2), 0.0
    length, girth = log_uniform(rng, 6, 40), 1.0
    stem = None
    for _ in range(rng.choice([1, 1, 2, 3, 4])):
        headings = heading + np.cumsum(
            rng.normal(0, 0.03) + 0.05 * rng.standard_t(3, 24).clip(-12, 12)
        )
        steps = np.stack([np.cos(headings), np.sin(headings)], 1)
        spine = start + np.cumsum(steps * length / 24, 0) - steps[0] * length / 24
        knobs = np.interp(
            range(24), np.linspace(0, 23, 7), rng.normal(1, 0.22 * rng.random() ** 2, 7)
        )
        radii = girth * knobs.clip(0.55, 1.5) * np.linspace(1, rng.uniform(0.45, 1), 24)
        radii[[0, -1]] *= rng.uniform(0.4, 1)
        sideways = steps[:, ::-1] * [-1, 1] * radii[:, None]
        limbs.append(np.concatenate([spine + sideways, (spine - sideways)[::-1]]))
        stem = spine if stem is None else stem
        start, heading = stem[rng.integers(3, 20)], rng.choice([-1, 1]) * rng.uniform(0.5, 1.4)
        length, girth = rng.uniform(2, 6), rng.uniform(0.55, 1)
    return [limb.astype(np.float32) for limb in limbs]


def _coat(rng: Generator, species: Species, inward: Floats, radius: float) -> tuple[Floats, Floats]:
    """Colour and fine relief. `inward` runs from 0 at the edge to 1 at the deepest point."""
    side = len(inward)
    y, x = (np.indices((side, side), np.float32) - side / 2) / radius
    reach = side / 2 / radius

    def noise(low: float, high: float) -> Floats:
        return smooth_noise(rng, side, max(1.0, radius * log_uniform(rng, low, high)))

    def stain(amount: np.ndarray, colour: Floats) -> None:
        rgb[:] += amount.clip(0, 1)[..., None] * (colour - rgb)

    def contrasting() -> Floats:
        dark, pale = species.colour * rng.uniform(0.05, 0.5), species.colour * 0.4 + 0.55
        return np.asarray([species.second_colour, dark, pale][rng.integers(3)], np.float32)

    tone = 1 + rng.uniform(0, 0.14) * noise(0.4, 1.5) + rng.uniform(0, 0.09) * noise(0.05, 0.3)
    rgb = tone[..., None] * species.colour * rng.normal(1, 0.04, 3).astype(np.float32)
    relief = noise(0.3, 0.8) * radius * rng.uniform(0, 0.025)
    if species.shape == "coin":
        relief += (noise(0.1, 0.3) > 0.4) * radius * rng.uniform(0, 0.05)
        relief += (inward < 0.12) * radius * rng.uniform(0, 0.06)
        if rng.random() < 0.3:
            stain((inward - 0.3) * 30, species.second_colour)
        return rgb, relief
    marks = {mark for mark in sorted(species.marks) if rng.random() < 0.85}
    if "wrinkles" in marks:
        relief += np.abs(noise(0.15, 0.6)) * radius * rng.uniform(0.02, 0.08)
    if "patches" in marks:
        blots = noise(0.4, 1.6) + 0.3 * noise(0.1, 0.3) - rng.uniform(0, 1)
        stain(blots * log_uniform(rng, 0.7, 8), contrasting())
    if "speckles" in marks:
        stain((noise(0.06, 0.25) - rng.uniform(0.3, 1.3)) * 2, contrasting())
    if "stripes" in marks:
        waves = np.sin((y if rng.random() < 0.75 else x) * rng.uniform(5, 16) + noise(0.6, 2))
        stain(waves * rng.uniform(0.2, 0.9), contrasting())
    if "rings" in marks:  # A slice of root.
        stain(np.sin(inward * rng.uniform(5, 18) + rng.uniform(0, 7)) * rng.random(), contrasting())
    if "cells" in marks:  # Furrows all over, as on a walnut or a nutmeg.
        furrows = (1 - np.abs(noise(0.2, 0.7)) * rng.uniform(2, 5)).clip(0, 1)
        stain(furrows * rng.uniform(0.2, 0.8), contrasting())
        relief -= furrows * radius * rng.uniform(0, 0.05)
    if "rim" in marks:
        stain((1 - inward / rng.uniform(0.1, 0.5)) * rng.uniform(0.4, 1.5), contrasting())
    line = y + rng.normal(0, 0.2) + rng.normal(0, 0.1) * x + rng.normal(0, 0.3) * (x / reach) ** 2
    if "crease" in marks:
        wander = line + rng.uniform(0, 0.07) * noise(0.3, 1)
        crease = np.exp(-((wander / rng.uniform(0.04, 0.17)) ** 2))
        stain(crease * rng.uniform(0.4, 1.5), contrasting())
        relief -= crease * radius * rng.uniform(0, 0.2)
    if "split" in marks:  # A shell that gapes towards one end, showing the kernel.
        gape = rng.uniform(0.1, 0.5) * (x / reach + rng.uniform(0.1, 1))
        gap = ((gape - np.abs(line + rng.normal(0, 0.3))) * radius).clip(0, 1)
        stain(gap, contrasting() * rng.uniform(0.4, 1))
        rgb *= 1 + (gap * 0.2 * noise(0.08, 0.3))[..., None]
        relief -= gap * radius * rng.uniform(0, 0.2)
    if "hilum" in marks:
        spot = np.hypot((x - rng.uniform(-0.8, 0.8) * reach) / 1.6, y - rng.uniform(-0.9, 0.9))
        stain((rng.uniform(0.1, 0.4) - spot) * 10, contrasting())
    return rgb, relief
