from herbx_cloud.cloud import Cloud
from herbx_cloud.labelling.pool.freezing import freeze
from herbx_cloud.labelling.pool.pools import Pool
from tests.support.pools import class_folders, station_lot


def test_photos_and_lots_are_labelled_and_exported(reader, herbx_home):
    folder, store = reader.folder, Cloud.open(herbx_home).store
    class_folders(folder / "photos", classes=("jujuba", "mauritiana"))
    station_lot(store, "L-204", site="Busan", model="jujuba")
    _, ids, _ = station_lot(store, "L-205", model="jujuba")
    reader.fill("SPECIMEN", ids[0])
    with reader:
        assert "added 10 seeds" in reader.run("pool import")
        reader.fill("HASH", freeze(Pool.open(store)).sha256)
        assert "jujuba" in reader.run("pool history")
        reader.run("--csv")
        sheet = folder / "sheet.csv"
        sheet.write_bytes(sheet.read_bytes().replace(b'"","unlabelled"', b"jujuba,"))
        assert "4 labels" in reader.run("import-labels")
        assert "dropped raisin-tree" in reader.run("drop-class")
        assert "New since that snapshot: 8 labels" in reader.run("--since")
    counts = [len(list((folder / name).rglob("*.jpg"))) for name in ("out", "held-out", "then")]
    assert counts == [18, 4, 10]
