"""A PIL image of any mode reaches a model with the brightness that it shows."""

import runpy

import numpy as np
import pytest
from PIL import Image
from torch import nn

import sarto
from sarto_core.data.inputs import ArrayInputs, ImageInputs, as_array


def palette(colour, **info):
    image = Image.new("P", (3, 2), 1)
    image.putpalette([0, 0, 0, *colour])
    image.info |= info
    return image


def filled(mode, value):
    return Image.new(mode, (3, 2), value)


GREYS = [
    filled("L", 51),
    filled("LA", (51, 255)),
    filled("RGB", (51, 51, 51)),
    filled("RGBA", (51, 51, 51, 255)),
    filled("CMYK", (204, 204, 204, 0)),
    filled("I", 13107),
    filled("I;16", 13107),
    filled("I;16B", 13107),
    filled("F", 0.2),
    palette([51, 51, 51]),
]


@pytest.mark.parametrize(
    ("image", "bands"),
    [
        (filled("1", 1), [1]),
        (filled("I;16", 65535), [1]),
        (filled("F", 0.5), [0.5]),
        (filled("L", 51).convert("F"), [0.2]),
        (filled("LA", (51, 102)), [0.2, 0.4]),
        (filled("RGBA", (255, 0, 51, 102)), [1, 0, 0.2, 0.4]),
        (filled("CMYK", (0, 255, 255, 0)), [1, 0, 0]),
        (palette([255, 0, 51]), [1, 0, 0.2]),
        (palette([255, 0, 51]).convert("PA"), [1, 0, 0.2]),
        (palette([255, 0, 51], transparency=1), [1, 1, 1]),
    ],
)
def test_each_mode_is_scaled_to_0_to_1(image, bands):
    expected = np.broadcast_to(np.array(bands)[:, None, None], (len(bands), 2, 3))
    np.testing.assert_allclose(as_array(image), expected, atol=1e-6)


@pytest.mark.parametrize("bands", [[0.2], [0.2, 1], [0.2] * 3, [0.2, 0.2, 0.2, 1]])
def test_images_of_mixed_modes_get_the_models_channels(bands):
    images = [grey for grey in GREYS if (grey.mode, len(bands)) != ("CMYK", 4)]
    rows = ArrayInputs(shape=(len(bands), 2, 3)).encode(images)
    np.testing.assert_allclose(rows[:, :, 0, 0], [bands] * len(images), atol=1e-6)


def test_a_model_of_image_files_reads_a_pil_image_as_it_would_the_file():
    inputs = ImageInputs(height=2, width=3, channels=3, mean=0, std=1)
    assert (inputs.encode(GREYS) == 51).all()
    assert (inputs.encode(filled("1", 1)) == 255).all()


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (filled("I", 70000), "not all from 0 to 65535"),
        (filled("F", -0.5), "not all from 0 to 1"),
        (palette([255, 0, 0]), "in colour, and should be grey"),
    ],
)
def test_what_has_no_one_reading_is_refused(image, message):
    with pytest.raises(sarto.UserError, match=message):
        ArrayInputs(shape=(1, 2, 3)).encode([image])


@pytest.mark.slow
def test_training_predict_and_an_export_read_them_alike(train, tmp_path):
    rows = [(palette([255, 0, 51]), 0), (filled("I;16", 13107), 1)] * 10
    run = train(
        rounds=30, data={"a": rows}, model=lambda: nn.Sequential(nn.Flatten(), nn.Linear(18, 2))
    )
    arrays = np.array([[1, 0, 0.2], [0.2] * 3])[:, :, None, None] * np.ones((2, 3))
    expected, images = run.predict("a", arrays), [image for image, _ in rows[:2]]
    assert list(expected.prediction.astype(int)) == [0, 1]
    exported = runpy.run_path(str(run.export("a", tmp_path / "out") / "predict.py"))["predict"]
    for table in (run.predict("a", images), exported(images)):
        np.testing.assert_allclose(table.p_1, expected.p_1, atol=1e-5)
