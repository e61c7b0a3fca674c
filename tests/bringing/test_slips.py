"""Slips that would otherwise give a wrong figure, or lose a file, without a word."""

import numpy as np
import pytest
from PIL import Image

import epsball
from epsball import EpsballError
from specimens import codes, evaluate, labelled, linear

MODEL = linear()
X, Y = DATA = labelled(MODEL)


def picture(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (6, 6)).save(path)


@pytest.mark.parametrize("splits", [("training", "testing"), ("train", "test", "extra")])
def test_split_folders_are_not_classes(splits, tmp_path):
    for split in splits:
        for name in ("cat", "dog", "train"):
            picture(tmp_path / split / name / "1.png")
    assert epsball.load_data(tmp_path)[1].tolist() == [0, 1, 2]


def test_a_tables_training_rows_are_not_tested(tmp_path):
    picture(tmp_path / "a.png")
    (tmp_path / "t.csv").write_text("path,label,Split\na.png,0,train\na.png,1,Test\n")
    assert epsball.load_data(tmp_path / "t.csv")[1].tolist() == [1]


def test_an_archives_training_arrays_are_not_tested(tmp_path):
    np.savez(tmp_path / "d.npz", x_train=X, y_train=Y)
    with pytest.raises(EpsballError, match="no test split"):
        epsball.load_data(tmp_path / "d.npz")


def test_float_images_with_their_channels_last_are_refused():
    with pytest.raises(EpsballError, match="channels first"):
        evaluate(MODEL, (X.permute(0, 2, 3, 1), Y))


def test_an_attack_that_forgets_to_return_is_flagged():
    class Forgetful(epsball.Attack):
        def run(self, search):
            search.model(search.x)

    assert codes(evaluate(MODEL, DATA, attacks=Forgetful()).flags) == {"no-candidates"}


def test_a_target_that_applies_to_no_example_has_the_widest_interval():
    rows = Y[0] == Y
    assert evaluate(MODEL, (X[rows], Y[rows]), target=int(Y[0])).interval == (0, 1)


def test_the_tracks_eps_does_not_pass_for_one_in_another_norm():
    with pytest.raises(EpsballError, match="works in L2, not in Linf"):
        epsball.certify("mnist-robust", n=1, eps=0.3, certifier="smoothing")


def test_training_leaves_someone_elses_files_alone(tmp_path):
    (tmp_path / "best.safetensors").write_text("mine")
    recipe = {"defense": "standard", "epochs": 1, "eps": 0.1, "validation": 4}
    with pytest.raises(EpsballError, match="would replace"):
        epsball.train(recipe, MODEL, DATA, out=tmp_path)
    assert (tmp_path / "best.safetensors").read_text() == "mine"


def test_a_folder_without_images_takes_no_label(tmp_path):
    for name in ("cat", "dog"):
        picture(tmp_path / name / "1.png")
    (tmp_path / "boxes").mkdir()
    (tmp_path / "boxes" / "1.xml").touch()
    assert epsball.load_data(tmp_path)[1].tolist() == [0, 1]
    with pytest.raises(EpsballError, match="3 classes and the data names 2"):
        evaluate(linear(3), tmp_path)


@pytest.mark.parametrize(("dtype", "white"), [(np.uint8, 1), (np.uint16, 4095)])
def test_nearly_black_images_need_to_be_told_their_white(dtype, white, tmp_path):
    levels = (np.eye(6) * white).astype(dtype)
    (tmp_path / "0").mkdir()
    Image.fromarray(levels).save(tmp_path / "0" / "a.png")
    np.savez(tmp_path / "d.npz", x=levels[None], y=[0])
    for data in (tmp_path, tmp_path / "d.npz", (levels[None, None], [0])):
        with pytest.raises(EpsballError, match="nearly black"):
            evaluate(MODEL, data)
    for path in (tmp_path, tmp_path / "d.npz"):
        assert np.array_equal(epsball.load_data(f"{path}:white={white}")[0][0, 0], np.eye(6))
    assert evaluate(MODEL, (X / 255, Y)).n == len(X)


def test_steps_that_cannot_reach_eps_are_not_taken_in_silence():
    with pytest.raises(EpsballError, match=r"2 steps of 0\.01 cannot reach 0\.03"):
        evaluate(MODEL, DATA, attacks="bim:steps=2,step_size=0.01")
    short, enough = (evaluate(MODEL, DATA, attacks=f"pgd:steps={n},step_size=0.01") for n in (2, 3))
    assert codes(short.flags) == {"short-steps"} and not enough.flags
