"""The consortium's tutorial, command by command, with real processes."""

import shutil

import pytest

from tests.deployment.federations import federation
from tests.manual.pages import blocks, commands
from tests.processes import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]
CLINICS = "city", "harbour", "hillside", "island"


def test_it_works_as_written(tmp_path):
    pytest.importorskip("onnxruntime")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    page, said = blocks("docs/tutorials/consortium.md"), {}
    with federation(tmp_path, None) as fed:
        for words in (words for _, script in page for words in commands(script)):
            if words[1] == "serve":
                fed.start(*words).await_text("Listening")
            elif words[1] == "join":
                for name in CLINICS:
                    fed.start(*(word.replace("island", name) for word in words))
                fed.await_online(CLINICS)
            else:
                said[words[1]] = fed.start(*words).ends_with(0)
    assert said["predict"].startswith("prediction,p_no,p_yes")
    assert '"secure": true' in (tmp_path / "study/results.json").read_text()
    assert not list(tmp_path.glob("study/**/model.safetensors"))
    assert "readmitted" in (tmp_path / "island/privacy.html").read_text()
    assert (tmp_path / "island_model/model.onnx").is_file()
