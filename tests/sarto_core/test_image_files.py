"""`data=images`: pixels worked out by hand, folders, manifests, and sets that are never loaded."""

import csv
import io
import runpy

import numpy as np
import pytest
from PIL import Image

import sarto
from sarto.check import review, summarise
from sarto.experiments.partitions import write_partition
from sarto.inference.predictions import write_csv
from sarto_core.data.images.pixels import BadImage, read_pixels
from sarto_core.data.merging.schemas import merge_summaries
from sarto_core.data.samples import source as pools
from sarto_core.data.sources import open_dataset, open_site_dataset
from sarto_core.errors import UserError
from tests.toys import settings

GREY = np.array([[0, 51, 102], [153, 204, 255]], dtype=np.uint8)
COLOURS = {"red": (200, 0, 0), "green": (0, 200, 0), "blue": (0, 0, 200)}
SMALL = ("data=images", "data.size=4", "model=linear")
QUICK = (*SMALL, "algorithm=fedavg", "rounds=2")


def paint(file, colour, seed=0):
    random = np.random.default_rng([seed, *file.as_posix().encode()[-24:]])
    noise = random.integers(50, size=(*random.integers(4, 9, size=2), 3))
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((noise + COLOURS[colour]).astype(np.uint8)).save(file)


@pytest.fixture
def sites(tmp_path):
    """Two sites that share one class, and spell it differently."""
    for folder in ("north/red", "north/green", "south/Red", "south/blue"):
        for number in range(8):
            paint(tmp_path / "sites" / folder / f"{number}.png", folder.split("/")[1].lower())
    return tmp_path / "sites"


def manifest(folder, change=lambda rows: rows, header="path,label,group,client"):
    """Eight patients at each site, each with an image of both of its classes."""
    files = sorted(file.relative_to(folder) for file in folder.rglob("*.png"))
    rows = [[str(f), f.parts[1], f"patient {f.stem}", f.parts[0]] for f in files]
    with (folder / "list.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header.split(","), *change(rows)])
    return f"data.path={folder / 'list.csv'}"


def turned():
    """Stored a quarter turn to the left, with the tag that says so."""
    exif = Image.Exif()
    exif[0x0112] = 6
    return Image.fromarray(np.rot90(GREY)), {"exif": exif}


@pytest.mark.parametrize(
    ("name", "image", "options", "bits"),
    [
        ("grey.png", Image.fromarray(GREY), {}, 16),
        ("colour.bmp", Image.fromarray(GREY).convert("RGB"), {}, 16),
        ("palette.gif", Image.fromarray(GREY).convert("P"), {}, 16),
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257), {}, 16),
        ("big-endian.tif", Image.fromarray((GREY.astype(int) * 257).astype(">u2")), {}, 16),
        ("twelve.tif", Image.fromarray(GREY.astype(np.uint16) // 51 * 819), {}, 12),
        ("float.tif", Image.fromarray(GREY / np.float32(255)), {}, 16),
        ("ink.png", Image.fromarray(np.dstack([0 * GREY] * 3 + [255 - GREY])), {}, 16),
        ("turned.png", *turned(), 16),
        ("turned.tif", *turned(), 16),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_way_of_saving_an_image_gives_its_pixels(tmp_path, name, image, options, bits):
    image.save(tmp_path / name, **options)
    for channels in (1, 3):
        pixels = read_pixels(tmp_path / name, 2, 3, channels, "exact", bits)
        assert pixels.tolist() == np.dstack([GREY] * channels).tolist()


def test_another_shape_is_cropped_padded_or_stretched(tmp_path):
    Image.fromarray(np.array([[9, 200, 200, 9]] * 2, dtype=np.uint8)).save(
        file := tmp_path / "a.png"
    )
    assert read_pixels(file, 2, 2, 1, "crop", 16).ravel().tolist() == [200] * 4
    assert read_pixels(file, 4, 4, 1, "pad", 16)[:, 1, 0].tolist() == [0, 200, 200, 0]
    assert read_pixels(file, 4, 4, 1, "stretch", 16)[:, :2, 0].tolist() == [[9, 200]] * 4


def test_what_is_not_supported_is_refused_by_name(tmp_path):
    frames = [Image.fromarray(GREY), Image.fromarray(255 - GREY)]
    frames[0].save(tmp_path / "stack.tif", save_all=True, append_images=frames[1:])
    Image.fromarray(GREY.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    (tmp_path / "IM0001").write_bytes(bytes(128) + b"DICM")
    (tmp_path / "head.nii.gz").write_bytes(b"")
    (tmp_path / "cut.png").write_bytes((tmp_path / "deep.png").read_bytes()[:45])
    for name, message in {
        "stack.tif": "several frames",
        "deep.png": "outside 0 to 4095. Raise data.bits",
        "IM0001": "DICOM",
        "head.nii.gz": "NIfTI",
        "cut.png": "cannot be read",
    }.items():
        with pytest.raises(BadImage, match=message):
            read_pixels(tmp_path / name, 2, 3, 1, "crop", 12)


def test_sites_with_different_classes_train_predict_and_export(sites, train, tmp_path):
    (sites / "north" / "red" / "Thumbs.db").touch()
    (sites / "south" / ".DS_Store").touch()
    run = train(*QUICK, f"data.path={sites}", "train.lr=0.1")
    assert list(run.results["clients"]) == ["north", "south"]
    table = run.predict("south", sites / "south")
    assert list(table.columns) == ["prediction", "p_blue", "p_green", "p_Red"]
    assert table["prediction"].tolist() == ["Red"] * 8 + ["blue"] * 8
    write_csv(table, written := io.BytesIO())
    assert written.getvalue().splitlines()[1].endswith(b",Red/0.png")
    assert run.evaluate("north", sites / "north")["accuracy"] == 1
    assert run.evaluate("north", sites / "north" / "red")["rows"] == 8
    manifest(sites, lambda rows: [[rows[0][0], "red"], [rows[1][0], ""], rows[2][:2]], "File,Label")
    assert run.predict("north", sites / "list.csv")["prediction"].tolist() == ["green"] * 3
    scores = run.evaluate("north", sites / "list.csv")
    assert (scores["rows"], scores["accuracy"]) == (2, 0.5)


@pytest.mark.slow
def test_an_export_reads_image_files_as_training_did(sites, train, tmp_path):
    run = train(*QUICK, f"data.path={sites}", "data.fit=pad")
    files = sorted(sites.rglob("3.png"))
    exported = runpy.run_path(str(run.export("north", tmp_path / "out") / "predict.py"))
    theirs, ours = exported["predict"](files), run.predict("north", files)
    assert np.allclose(theirs.iloc[:, 1:], ours.iloc[:, 1:], atol=1e-5)


def test_a_set_that_is_read_batch_by_batch_trains_the_same_models(sites, train, monkeypatch):
    given = (*QUICK, f"data.path={sites}", "train.augment=shift", "train.batch_size=4")
    held = train(*given)
    monkeypatch.setattr(pools, "MOST_BYTES_HELD", 0)
    config = settings(*given)
    x = (
        open_dataset(config)
        .rows("north", merge_summaries(summarise(config), config).schema)
        .train.x
    )
    assert not isinstance(x, np.ndarray) and x[np.array([1, 0])].shape == (2, 4, 4, 3)
    assert train(*given).results["clients"] == held.results["clients"]


def test_a_frozen_body_reads_such_a_set_too(sites, train, monkeypatch, tmp_path):
    given = (*QUICK, f"data.path={sites}", "model=mlp", "model.freeze=true")
    held = train(*given)
    monkeypatch.setattr(pools, "MOST_BYTES_HELD", 0)
    monkeypatch.setenv("SARTO_CACHE", str(tmp_path / "other"))  # so that no features are reused
    assert train(*given).results["clients"] == held.results["clients"]


def test_broken_files_are_named_and_a_mended_one_is_read_again(sites):
    config = settings(*SMALL, f"data.path={sites}")
    before = summarise(config)
    for number in (2, 5):
        (sites / "south" / "blue" / f"{number}.png").write_bytes(b"<html>")
    with pytest.raises(UserError, match="south/blue/[25].png is empty, or not an image"):
        summarise(config)
    for number in (2, 5):
        paint(sites / "south" / "blue" / f"{number}.png", "blue", seed=1)
    after = summarise(config)
    assert [after[n].fingerprint == before[n].fingerprint for n in after] == [True, False]


def held_out(config):
    source = open_dataset(config)
    files = source._pool.x.files
    return {files[row] for name in source.names for row in source.row_numbers(name)[2]}


def test_new_images_move_no_old_one_into_test(sites):
    before = held_out(config := settings(*SMALL, f"data.path={sites}"))
    for number in range(8, 11):
        paint(sites / "north" / "green" / f"{number}.png", "green")
    new = {str(sites / "north" / "green" / f"{number}.png") for number in range(8, 11)}
    assert held_out(config) - new == before


@pytest.mark.parametrize("partition", [(), ("partition=iid", "partition.clients=2")])
def test_a_patients_images_stay_with_one_client_and_on_one_side(sites, partition):
    source = open_dataset(settings(*SMALL, manifest(sites), *partition))
    places = {}
    for name in source.names:
        for side, rows in enumerate(source.row_numbers(name)):
            assert len(rows)
            for row in rows:  # the manifest lists four folders of eight images
                places.setdefault((row // 16, row % 8), set()).add((name, side))
    assert [len(place) for place in places.values()] == [1] * 16


def test_folders_may_hold_groups_or_a_split_of_their_own(tmp_path):
    for colour in ("red", "blue"):
        for number in range(8):
            paint(tmp_path / "a" / "site" / colour / f"p{number}" / "x.png", colour)
            paint(
                tmp_path
                / "b"
                / "site"
                / ("test" if number == 3 else "train")
                / colour
                / f"{number}.png",
                colour,
            )
    tested = held_out(settings(*SMALL, f"data.path={tmp_path / 'a'}"))
    assert len(tested) == 2 * len({file.split("/")[-2] for file in tested}) > 0
    tested = held_out(settings(*SMALL, f"data.path={tmp_path / 'b'}"))
    assert tested == set(map(str, tmp_path.glob("b/site/test/*/3.png")))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda r: [*r, ["gone.png", *r[0][1:]]], "row 34, column path: 'gone.png' is not a file"),
        (lambda r: [*r, [r[0][0], "red", *r[0][2:]]], "row 34.*listed twice. Several labels"),
        (lambda r: [[r[0][0], "red|blue", *r[0][2:]], *r[1:]], "row 2.*Several labels"),
        (lambda r: [[r[0][0], "red, blue", *r[0][2:]], *r[1:]], "row 2.*Several labels"),
        (lambda r: [[*r[0][:2], "", "north"], *r[1:]], "row 2, column group: '' is missing"),
    ],
)
def test_a_wrong_row_of_a_manifest_is_named(sites, change, message):
    with pytest.raises(UserError, match=message):
        open_dataset(settings(*SMALL, manifest(sites, change)))


@pytest.mark.parametrize(("task", "classes"), [("auto", 32), ("regression", 0)])
def test_whole_numbers_in_a_manifest_are_classes_unless_told_otherwise(sites, task, classes):
    listed = manifest(sites, lambda rows: [[r[0], n, *r[2:]] for n, r in enumerate(rows)])
    config = settings(*SMALL, listed, f"data.task={task}")
    assert merge_summaries(summarise(config), config).schema.classes == [
        str(n) for n in range(classes)
    ]


def test_a_manifest_from_a_spreadsheet_gives_the_same_rows(sites):
    clean = summarise(config := settings(*SMALL, manifest(sites)))
    text = (sites / "list.csv").read_text().replace(",", ";").replace("/", "\\")
    text = "Scans of 2024\n\n" + text.replace("path;label", "File Name;Label")
    (sites / "list.csv").write_text(text, encoding="utf-16")
    assert summarise(config) == clean


def test_copies_and_dark_images_are_warned_of(tmp_path):
    for number in range(16):
        (folder := tmp_path / "site" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((4, 4), 4095, np.uint16)).save(folder / f"{number}.png")
    config = settings(*SMALL, f"data.path={tmp_path}")
    report = review(summarise(config), config)
    (copies, dark), tested = report["warnings"], report["clients"]["site"]["test"]
    assert f"copies of training images ({tested})" in copies and "data.bits" in dark


def test_a_dealt_partition_is_written_and_gives_the_same_run(sites, train, tmp_path):
    given = (*QUICK, f"data.path={sites / 'north'}")
    with pytest.raises(UserError, match="no clients of its own"):
        train(*given)
    run = train(*given, "partition=iid", "partition.clients=2")
    assert write_partition(run.path, tmp_path / "dealt.csv") == 16
    again = train(*given, "partition=file", f"partition.path={tmp_path / 'dealt.csv'}")
    assert again.results["clients"] == run.results["clients"]


def test_a_site_has_the_rows_that_a_simulation_gives_it_and_keeps_file_names(sites):
    config = settings(*SMALL, f"data.path={sites}")
    assert (
        open_site_dataset(config, "north", sites / "north").summary("north")
        == summarise(config)["north"]
    )
    (sites / "north" / "red" / "Ann Smith.png").touch()
    with pytest.raises(UserError, match="own log") as refusal:
        open_site_dataset(config, "north", sites / "north").summary("north")
    assert "Smith" not in str(refusal.value) and "Smith" in str(refusal.value.__cause__)


def test_privacy_needs_declared_classes_and_then_tells_none(sites):
    given = (*SMALL, f"data.path={sites}", "privacy=dp_sgd", "privacy.epsilon=8")
    with pytest.raises(UserError, match="needs data.classes"):
        open_dataset(settings(*given))
    north, south = summarise(settings(*given, "data.classes=red,green,blue")).values()
    assert north.description == south.description
    with pytest.raises(UserError, match="'blue' is not a class that data.classes lists"):
        open_dataset(settings(*given, "data.classes=red,green"))


def test_next_months_run_refuses_a_new_class(sites, train):
    earlier = train(*QUICK, f"data.path={sites}")
    paint(sites / "north" / "pink" / "0.png", "red")
    with pytest.raises(sarto.UserError, match="'pink' is not a class that the earlier run has"):
        train(f"init={earlier.path}")
