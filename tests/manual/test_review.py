from herbx_cloud.labelling.pool.pools import Pool
from herbx_cloud.labelling.review.queue import answer, next_seeds
from tests.support.cloud import admit, new_cloud
from tests.support.review import said, send_tray


def test_the_queue_accuracy_and_drift_answer(reader, herbx_home):
    store = new_cloud(herbx_home).store
    pool, device = Pool.declare(store, ["real", "fake"], "real"), admit(store)
    send_tray(store, device, 1, [said()] * 200)
    answer(pool, [seed.id for seed in next_seeds(pool, 10)], "real", "expert")
    reader.fill("DEVICE", device[:8])
    with reader:
        assert "close-call" in reader.run("pool queue")
        assert "Right class: 100.0%" in reader.run("pool accuracy")
        assert "No station" in reader.run("device drift")
        assert device in reader.run("new-baseline")
