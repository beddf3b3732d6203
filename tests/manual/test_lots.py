import json

from herbx_cloud.release import rollouts
from herbx_edge.home import AgentHome
from herbx_registry.rollout.health import Limits
from tests.support.agents import agent_process, jpeg, versions
from tests.support.bundles import colour_bundle, tray
from tests.support.cloud import enrol, new_cloud, serving
from tests.support.releases import approved
from tests.support.services import wait_for

PHOTOS = {
    "tray1.jpg": (20, 0),
    "tray2.jpg": (0, 20),
    "tray3.jpg": (10, 10),
    "genuine/1.jpg": (80, 0),
    "fakes/1.jpg": (0, 80),
    "trays/1.jpg": (70, 0),
    "trays/2.jpg": (70, 0),
    "tray.jpg": (1, 1),
}


def test_lots_are_judged_at_a_station_and_from_files(reader, herbx_home):
    folder, bundle = reader.folder, colour_bundle("jujuba")
    (folder / "jujuba.herbx").write_bytes(bundle.content)
    for seed, (name, counts) in enumerate(PHOTOS.items()):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(jpeg(tray(*counts, seed)))
    reader.environment["HERBX_PIN"] = "2468"

    with serving(cloud := new_cloud(herbx_home)):
        enrol(cloud, AgentHome(herbx_home) / "identity")
        rollouts.start(cloud, approved(cloud.registry, bundle), [], Limits(), "operator")
        with agent_process(herbx_home) as (_, client), reader:
            wait_for(lambda: versions(client))
            assert "2.17" in reader.run("lot show").split()
            assert "L-142" in reader.run("lot list")
            lot = json.loads((folder / "report.json").read_text())["lot"]
            assert (lot["decision"]["outcome"], lot["decision"]["tally"]["cleared"]) == ("fail", 2)
            assert "check done" in reader.run("--known counterfeit")
            assert "Pass." in reader.run("inspect trays/")
    assert len(list(folder.glob("why/*/*.png"))) == 2 * 2
