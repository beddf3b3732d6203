"""How soon a changed station raises the drift alert, and how often an unchanged one does.

    python -m benchmarks.drift

Small rendered trays go through the real locator, measurements and rule. Each seed gets its true
verdict, so this says nothing of unfamiliarity or of a model's referrals.
"""

import statistics
import time

import cv2
import numpy as np

from herbx_cloud.fleet.drift.rule import BASELINE_TRAYS, Seen, assess
from herbx_protocol.verdicts import Prediction
from herbx_vision.locate.locator import locate
from herbx_vision.photo.conditions import measure
from tests.support.light_box import LightBox, conditions_of

QUIET_TRAYS, TRAYS_PER_LOT, REPEATS = 500, 10, 3
CHANGES = {
    "lamp dimmed by 10%": LightBox(lamp=(0.9, 0.9, 0.9)),
    "lamp dimmed by 30%": LightBox(lamp=(0.7, 0.7, 0.7)),
    "lamp 6% less blue": LightBox(lamp=(1, 1, 0.94)),
    "camera moved 2% sideways": LightBox(shift=0.02),
    "camera moved 5% sideways": LightBox(shift=0.05),
    "camera raised by 10%": LightBox(zoom=0.9),
    "focus lost (blur 0.6 to 1.5 px)": LightBox(blur_px=1.5),
}


def seen(box: LightBox, rng: np.random.Generator, lot: int) -> Seen:
    kind = "scaly" if lot % 5 == 3 else "ridged"  # Every fifth lot is all counterfeit.
    frame = box.photograph(rng, kind, lot)
    conditions = conditions_of(frame, locate(frame), kind)
    return Seen(conditions, str(lot), "ridged") if conditions else seen(box, rng, lot)


def changed(trays: list[Seen]) -> list[str]:
    report = assess(trays[:BASELINE_TRAYS], trays[BASELINE_TRAYS:][-120:])
    return [each.measure for each in report.readings if each.changed]


def cost_ms() -> float:
    """On a 13-megapixel frame of 100 seeds."""
    frame = np.random.default_rng(0).integers(0, 256, (3120, 4208, 3), np.uint8)
    said = {"label": "a", "probabilities": {"a": 1}, "verdict": "authentic"}
    boxes = [(100 + 400 * (n % 10), 100 + 300 * (n // 10), 150, 130) for n in range(100)]
    seeds, times = [Prediction(box=box, **said) for box in boxes], []
    for _ in range(50):
        started = time.thread_time()
        measure(frame, seeds)
        times.append(time.thread_time() - started)
    return 1000 * statistics.median(times)


def main() -> None:
    cv2.setNumThreads(1)
    print(f"measuring a tray: {cost_ms():.2f} ms of CPU", flush=True)
    rng = np.random.default_rng(1)
    count = BASELINE_TRAYS + QUIET_TRAYS
    quiet = [seen(LightBox(), rng, number // TRAYS_PER_LOT) for number in range(count)]
    alerts = [found for end in range(count) if (found := changed(quiet[: end + 1]))]
    print(f"unchanged: an alert after {len(alerts)} of {QUIET_TRAYS} trays {alerts[:3]}")
    for name, box in CHANGES.items():
        outcomes = []
        for repeat in range(REPEATS):  # Each with another baseline and another lot.
            before = quiet[100 * repeat : 100 * repeat + 25]
            after = [seen(box, rng, 101 + repeat) for _ in range(5)]
            first = next((n for n in range(1, 6) if changed(before + after[:n])), None)
            outcomes.append(f"{first} ({', '.join(changed(before + after))})")
        print(f"{name}: alert at tray {'; '.join(outcomes)}", flush=True)


if __name__ == "__main__":
    main()
