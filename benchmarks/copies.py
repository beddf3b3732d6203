"""How many altered copies of real photos the pool recognises.

python -m benchmarks.copies CLASS_FOLDERS
"""

import argparse
import random
from pathlib import Path

import cv2
import numpy as np

from herbx_cloud.labelling.pool.fingerprints import duplicate_pairs, photo_fingerprints
from herbx_vision.arrays import Pixels
from herbx_vision.evaluate.labelled_folders import LabelledFolder, whole_seeds
from herbx_vision.photo.reading import read_photo


def altered(frame: Pixels, rng: random.Random) -> Pixels:
    """Turned by any angle, at half to full size, perhaps mirrored, and saved as a poor JPEG."""
    height, width = frame.shape[:2]
    turn = cv2.getRotationMatrix2D((width / 2, height / 2), rng.uniform(0, 360), 0.9)
    copy = cv2.warpAffine(frame, turn, (width, height), borderMode=cv2.BORDER_REPLICATE)
    scale = rng.uniform(0.5, 1)
    copy = cv2.resize(copy, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    copy = cv2.flip(copy, 1) if rng.random() < 0.5 else copy
    _, jpeg = cv2.imencode(".jpg", copy, [cv2.IMWRITE_JPEG_QUALITY, rng.randrange(60, 95)])
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR), np.uint8)


def copies(folder: LabelledFolder) -> None:
    rng, prints = random.Random(0), []
    for photo in folder.photos:
        frames = (frame := read_photo(photo.path)), altered(frame, rng)
        pair = [photo_fingerprints([cutout for _, cutout in whole_seeds(f)]) for f in frames]
        prints += pair if all(pair) else []
    pairs = {tuple(sorted(pair)) for pair in duplicate_pairs(prints, 0)}
    found = sum(one // 2 == other // 2 for one, other in pairs)
    joined = {(one // 2, other // 2) for one, other in pairs if one // 2 != other // 2}
    print(f"copies found: {found} of {len(prints) // 2}; other pairs joined: {len(joined)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    copies(LabelledFolder.read(parser.parse_args().folder))


if __name__ == "__main__":
    main()
