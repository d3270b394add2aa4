"""The predictor of FjORD and HeteroFL: the option `width` picks one of a client's saved slices."""

from functools import cached_property

from client_app.saved_model import FinalModel
from sarto.inference.predictions import Predictor
from sarto_core.errors import UserError
from sarto_core.methods.widths import slice_file


class SlicePredictor(Predictor):
    """Uses the slice of the given `width` in place of the final model."""

    accepts = ("width",)

    @cached_property
    def model(self) -> FinalModel:
        folder, width = self.folder_of(self.client), self.options.get("width")
        if width is None:
            return FinalModel.load(folder)
        if (folder / slice_file(width)).is_file():
            return FinalModel.load(folder, slice_file(width))
        held = sorted(
            path.stem.removeprefix("width-") for path in folder.glob("width-*.safetensors")
        )
        fix = f"Choose from {', '.join(held)}" if held else "Leave it out"
        raise UserError(f"--width {width:g}: this client has no model of that width. {fix}.")
