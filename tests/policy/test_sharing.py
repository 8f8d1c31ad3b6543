import numpy as np
import pytest
import torch

from egoverse import EgoVerseDataset, db, sim
from egoverse.policy import Policy, augment, train
from egoverse.policy.checkpoint import Checkpoint
from egoverse.policy.config import AugmentConfig
from egoverse.policy.model import contact_loss
from egoverse.policy.surfaces import resurface
from egoverse.sim.people import SimulatedPerson
from egoverse.sim.robots import SimulatedRobot
from egoverse.sim.world import FRONT_LENS, PICTURE_WH
from tests.conftest import isolate
from tests.factories import make_episode
from tests.policy import tiny

TRIAL = sim.Trial("object_in_container", "train", 4)
SHARING = {"contacts": 0.1, "hand_views": True, "surfaces": 0.5}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        isolate(patch, tmp_path_factory.mktemp("sim"))
        for who in ("a", "human"):
            sim.collect(who, TRIAL, 0.01, fps=10)
        return db.select()


def shown(point, T_world_camera):
    pixel = FRONT_LENS.K @ (np.linalg.inv(T_world_camera) @ np.r_[point, 1])[:3]
    return pixel[:2] / pixel[2]


def test_a_persons_contacts_are_the_object_and_then_the_bowl(recorded):
    contacts = EgoVerseDataset(recorded, None, "human", "total", contacts=True)[0]["contacts"]
    world = SimulatedPerson(TRIAL)
    over_bowl = world.position("container") + np.array([0, 0, 0.08])
    truth = [shown(point, world.head()) for point in (world.centre("object"), over_bowl)]
    assert np.abs(contacts[1].numpy() * PICTURE_WH - truth).max() < 5
    assert contacts[0].isnan().all()


def test_a_robots_contact_is_between_its_fingers(recorded):
    data = EgoVerseDataset(recorded, None, "eva", "total", contacts=True, cameras=[])
    grasps = data.batch(range(len(data)))["contacts"][:, 1, 0].numpy()
    first = grasps[np.isfinite(grasps[:, 0])][0]
    robot = SimulatedRobot("a", TRIAL)
    truth = shown(robot.world.centre("object"), robot.config.cameras["front_1"].pose.matrix)
    assert np.abs(first * PICTURE_WH - truth).max() < 4


def test_no_contact_is_known_past_a_break_or_from_a_hand_that_never_closes(tmp_path):
    def close_at_40(values):
        values["right.cmd_gripper"] = (np.arange(60) < 40)[:, None] * 1.0
        values["left.cmd_gripper"] = 0.9 + 0.05 * np.sin(np.arange(60))[:, None]

    make_episode(tmp_path / "e.zarr", "eva_bimanual", edit=close_at_40, breaks=[10])
    data = EgoVerseDataset(tmp_path, mode="total", contacts=True, cameras=[])
    known = data.batch(range(60))["contacts"].isfinite().all(-1)
    assert known[:, 1, 0].nonzero().ravel().tolist() == list(range(10, 41))
    assert not known[:, 0].any() and not known[:, 1, 1].any()


def test_a_hand_view_has_the_held_object_at_the_jaws(recorded):
    data = EgoVerseDataset(recorded, None, "human", "total", image_size=64, hand_views=True)
    assert data.cameras == ("front_1", "right_wrist")
    world, colour = SimulatedPerson(TRIAL), 255 * np.array(TRIAL.props["object"].colour)
    while not world.holds("right", "object"):
        world.step()
    view = data[round(10 * world.data.time) + 1]["images.right_wrist"].permute(1, 2, 0).numpy()
    alike = view @ colour / np.linalg.norm(view, axis=-1).clip(1) / np.linalg.norm(colour) > 0.985
    assert alike.sum() > 10
    assert np.abs(np.argwhere(alike).mean(0) - (0.62 * 64, 32)).max() < 7


def test_contacts_follow_the_crop_and_the_loss_is_least_there():
    config, pictures = AugmentConfig(crop=0.2, hue=0), torch.zeros(5, 3, 16, 16, dtype=torch.uint8)
    pictures[:, :, 6, 9] = 255
    draws = torch.rand(5, augment.DRAWS, generator=torch.Generator().manual_seed(0))
    contacts = torch.full((5, 2, 2, 2), torch.nan)
    contacts[:, 1, 0] = torch.tensor([9.5, 6.5]) / 16
    moved = augment.follow_crop(contacts, 16, config, draws)
    bright = (augment.augment(pictures, config, draws)[:, 0].flatten(1) > 128).float()
    attention = torch.full((5, 4, 2, 256), 1 / 256)
    assert contact_loss(attention, moved) == pytest.approx(np.log(256))
    attention[:, 2, 0] = bright
    assert contact_loss(attention, moved) == pytest.approx(0, abs=1e-4)
    assert contact_loss(attention, contacts) > 10


def test_a_surface_replaces_the_table_and_nothing_on_it():
    torch.manual_seed(0)
    robot, people = (
        (torch.tensor(colour).view(3, 1, 1) + torch.randint(-4, 5, (6, 3, 32, 32))).byte()
        for colour in ((200, 160, 110), (40, 90, 200))
    )
    robot[:, :, 4:12, 4:12] = torch.tensor([20, 200, 30]).view(3, 1, 1)
    people[:, :, 10:24, 10:24] = torch.tensor([250, 0, 0]).view(3, 1, 1)
    batches = {
        name: {"images.front_1": pictures.clone(), "state": torch.zeros(6, 1)}
        for name, pictures in (("eva", robot), ("human", people))
    }
    mixed = resurface(batches, "human", 0.5)["eva"]["images.front_1"]
    assert batches["eva"]["images.front_1"].equal(robot) and mixed[3:].equal(robot[3:])
    assert mixed[:, :, 4:12, 4:12].equal(robot[:, :, 4:12, 4:12])
    assert (mixed[:3, :, 12:].float() - torch.tensor([40, 90, 200]).view(3, 1, 1)).abs().max() < 12


def test_a_new_surface_has_the_shadows_of_another_picture():
    robot, people = (
        torch.tensor(colour).view(3, 1, 1).repeat(2, 1, 32, 32)
        for colour in ((200, 160, 100), (40, 100, 200))
    )
    robot[1, :, :8] = robot[1, :, :8] * 4 // 5
    batches = {
        name: {"images.front_1": pictures.byte(), "state": torch.zeros(2, 1)}
        for name, pictures in (("eva", robot), ("human", people))
    }
    mixed = resurface(batches, "human", 1)["eva"]["images.front_1"]
    assert mixed[:, 2, (0, -1), 0].tolist() == [[160, 200], [200, 200]]


def test_people_train_the_wrist_stem_and_a_run_resumes_exactly(recorded, tmp_path):
    folder = tmp_path / "episodes"
    folder.mkdir()
    for number in range(2):
        episode = recorded.open(number)
        (folder / f"{episode.id}.zarr").symlink_to(episode.files.location)

    def config(**changes):
        model = {"stem": {"image_queries": 2}}
        optimizer = {"schedule": "constant"}
        return tiny.config(data=str(folder), model=model, optimizer=optimizer, **changes)

    whole = Checkpoint.open(train(config(sharing=SHARING), tmp_path / "whole")).model()
    train(config(sharing=SHARING, steps=2), tmp_path / "parts")
    resumed = Checkpoint.open(train(config(sharing=SHARING), tmp_path / "parts")).model()
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert list(whole.encoder.cameras) == ["shared/front_1", "shared/right_wrist"]
    assert Policy.load(tmp_path / "whole").spec("human").cameras == ("front_1", "right_wrist")

    people = config(sharing=SHARING, embodiments={"human": {}})
    before = Checkpoint.open(train(people, tmp_path / "people")).model().encoder.cameras
    robot = config(embodiments={"eva": {}}, init=str(tmp_path / "people"), freeze=["vision"])
    after = Checkpoint.open(train(robot, tmp_path / "robot")).model().encoder.cameras
    stems = before["shared/right_wrist"], after["eva/right_wrist"]
    assert torch.equal(*(stem.resnet.conv1.weight for stem in stems))
