import pytest
import torch
from torch import nn

from epsball import Steepest, augment
from training.toys import bars, batch_of, linear, seeded, stateful


@pytest.mark.parametrize("threat", [("Linf", 0.5), ("L2", 2.0)])
def test_an_attack_is_fresh_allowed_and_leaves_the_model_alone(threat):
    batch = batch_of(stateful(), *threat)
    first, second = (batch.attack(Steepest(0.2), 2) for _ in range(2))
    assert not torch.equal(first, second)
    assert batch.threat.nearly_allows(batch.x, first).all()
    assert batch.model.training and batch.model[1].num_batches_tracked == 0
    assert all(p.grad is None and p.requires_grad for p in batch.model.parameters())


def test_an_attack_takes_another_start_loss_and_output():
    batch = batch_of(linear())
    brighter = batch.attack(
        Steepest(0.02), 2, start=batch.x, model=nn.Flatten(), loss=lambda z, rows: z.sum(1)
    )
    torch.testing.assert_close(brighter, bars()[0] + 0.04)


@pytest.mark.parametrize("padding", [1, "valid"])
def test_the_faster_first_layer_gives_the_same_step_and_is_taken_out_again(padding):
    model = nn.Sequential(seeded(lambda: nn.Conv2d(1, 2, 3, 2, padding)), nn.Flatten())
    batch, x = batch_of(model), bars()[0].requires_grad_()
    model(x).square().sum().backward()
    found = batch.attack(Steepest(0.1), 1, start=batch.x, loss=lambda z, rows: z.square().sum(1))
    torch.testing.assert_close(found, batch.x + 0.1 * x.grad.sign())
    assert type(model[0]) is nn.Conv2d and not list(model.buffers())


def augmented(**changes):
    image = torch.rand(3, 5, 6, generator=torch.Generator().manual_seed(0)) + 0.1
    return image, augment(
        image.expand(300, -1, -1, -1), torch.Generator().manual_seed(0), **changes
    )


def test_shifts_and_flips_give_every_crop_of_the_padded_image_and_nothing_else():
    image, outputs = augmented(shift=1, flip=True)
    padded = nn.functional.pad(image, [1] * 4)
    crops = torch.stack([padded[:, i : i + 5, j : j + 6] for i in range(3) for j in range(3)])
    assert torch.equal(outputs.unique(dim=0), torch.cat([crops, crops.flip(3)]).unique(dim=0))


def test_cutout_blacks_out_a_square_cut_at_the_edges():
    image, outputs = augmented(cutout=3)
    assert ((outputs == image) | (outputs == 0)).all()
    assert set((outputs == 0).sum((1, 2, 3)).tolist()) == {3 * 4, 3 * 6, 3 * 9}


def coordinates(**changes):
    """Views of an image whose two channels hold each pixel's column and row, in units of 1/40."""
    down, across = torch.meshgrid(torch.arange(20) + 0.5, torch.arange(40) + 0.5, indexing="ij")
    images = torch.stack([across, down]).expand(300, -1, -1, -1) / 40
    views = 40 * augment(images, torch.Generator().manual_seed(0), **changes)
    return views[..., 10, 21] - views[..., 10, 20], views[..., 11, 20] - views[..., 10, 20]


def test_a_crop_keeps_at_least_its_share_of_the_area():
    rightwards, downwards = coordinates(crop=0.6)
    area = rightwards[:, 0] * downwards[:, 1]
    assert 0.399 < area.min() < 0.43 and 0.95 < area.max() < 1.001


def test_a_rotation_of_an_oblong_image_is_rigid():
    rightwards, downwards = coordinates(rotate=30)
    angles = rightwards[:, 1].atan2(rightwards[:, 0]).rad2deg()
    assert -30.01 < angles.min() < -28 and 28 < angles.max() < 30.01
    torch.testing.assert_close(downwards, rightwards.flip(1) * torch.tensor([-1, 1]))


def test_jitter_changes_most_images_and_greys_a_fifth():
    image = torch.rand(1, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    views = augment(image.expand(1000, -1, -1, -1), torch.Generator().manual_seed(0), jitter=0.4)
    assert views.min() >= 0 and views.max() <= 1
    assert (views.std(1).amax((1, 2)) < 1e-6).sum() == pytest.approx(200, abs=40)
    assert ((views - image).abs().amax((1, 2, 3)) < 1e-6).sum() == pytest.approx(160, abs=40)
