"""A report replaces its own earlier files, and no one else's."""

import pytest

import epsball
from epsball import EpsballError
from epsball.records import written
from epsball.records.plots import drawing, rendered
from epsball.records.written import LIST_FILE, Written, check_free, write_files
from epsball.reporting.report import Report
from epsball.reporting.tables import Column, Table
from epsball.studies.theories.curves import label_points
from specimens import labelled, linear


class Notes(Report):
    _STEMS = ("extra",)

    def __init__(self, value, *names):
        self.value, self.names = value, ("main", *names)

    def tables(self):
        return [Table(name, name, [Column("v", "V")], [[self.value]]) for name in self.names]


def held(folder):
    return {p.name: p.read_bytes() for p in folder.iterdir() if p.is_file() and p.name != LIST_FILE}


def test_a_report_takes_the_place_of_its_own_kind_only(tmp_path, caplog):
    write_files(tmp_path, {"main.png": b"old plot", "other.csv": b"another report's"})
    Notes("a", "extra").save(tmp_path)
    (tmp_path / "extra.md").write_text("edited")
    Notes("b").save(tmp_path)
    assert held(tmp_path).keys() == {"main.csv", "main.md", "main.json", "extra.md", "other.csv"}
    assert held(tmp_path)["main.csv"] == b"v\nb\n" and "extra.md" in caplog.text


@pytest.mark.parametrize("edited", [False, True])
def test_a_late_conflict_loses_neither_the_file_nor_the_result(tmp_path, edited):
    if edited:
        Notes("a").save(tmp_path)
    (tmp_path / "main.md").write_text("mine")
    before = held(tmp_path)
    with pytest.raises(EpsballError, match=r"main\.md, which epsball did not write.*new-1"):
        Notes("b").save(tmp_path)
    assert held(tmp_path) == before and held(tmp_path / "new-1")["main.csv"] == b"v\nb\n"


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text("{")])
def test_the_same_report_is_no_conflict_without_the_list(tmp_path, damage):
    Notes("a").save(tmp_path)
    damage(tmp_path / LIST_FILE)
    check_free(tmp_path, ["main.csv"], "main.json")
    Notes("a").save(tmp_path)
    Notes("b").save(tmp_path)
    assert held(tmp_path)["main.csv"] == b"v\nb\n"


def test_a_save_that_was_cut_short_disowns_nothing(tmp_path, monkeypatch):
    def full(path, content):
        path.write_bytes(content)
        raise EpsballError("The disk is full.")

    Notes("a").save(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(written, "write_atomically", full)
        with pytest.raises(EpsballError, match="full"):
            Notes("b").save(tmp_path)
    Notes("c").save(tmp_path)
    assert all(map(Written.of(tmp_path).owns, tmp_path.glob("main.*")))


@pytest.mark.parametrize(
    ("study", "name"),
    [
        (epsball.curve, "curve.png"),
        (epsball.compare, "attacks.md"),
        (epsball.pictures, "classes.csv"),
        (epsball.explain, "linear.csv"),
    ],
)
def test_a_file_in_the_way_is_named_before_any_work(tmp_path, study, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(EpsballError, match=f"{name}.*choose another folder"):
        study(linear(), labelled(linear()), eps=0.1, attacks=["fgsm", "bim"], out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_log_axis_has_powers_and_a_name_stays_text():
    with drawing(2, 2) as figure:
        axes = figure.subplots()
        axes.plot([1e-4, 1e4], [0, 1])
        axes.set(xscale="log", title="$^$")
        axes.set_yticks([0, 1], ["$^$", "$_$"])
    rendered(figure, "png")  # As formulas, the names would not parse.
    widths = [label.get_window_extent().width for label in axes.get_xticklabels()]
    assert len(widths) > 2 and max(widths) < figure.dpi


def test_labels_of_near_points_do_not_overlap():
    with drawing(3, 2) as figure:
        axes = figure.subplots()
        axes.set(xlim=(0, 10), ylim=(0, 10))
        label_points(axes, [("0.005", 5 + place / 20, 5) for place in range(5)])
    boxes = [label.get_window_extent() for label in axes.texts]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 5
