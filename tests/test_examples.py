import re
import shutil
import subprocess

import pandas as pd
import pytest

from tests.processes import ROOT, environment, loopback_only


@pytest.mark.slow
def test_the_walk_from_csv_files_to_an_exported_model_runs_as_written(tmp_path):
    pytest.importorskip("onnxruntime")
    folder = shutil.copytree(ROOT / "examples/clinics", tmp_path / "clinics")
    script = "".join(re.findall("```sh\n(.*?)```", (folder / "README.md").read_text(), re.S))
    done = subprocess.run(
        [*loopback_only(), "sh", "-ec", script],
        cwd=folder,
        env=environment(),
        capture_output=True,
        text=True,
        timeout=900,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    ours, exported = (
        pd.read_csv(folder / f"{prefix}predictions.csv") for prefix in ("", "exported_")
    )
    pd.testing.assert_frame_equal(ours, exported, atol=1e-5)
    truth = pd.read_csv(folder / "new_patients.csv").readmitted == "yes"
    flagged = ours.prediction == "yes"
    assert flagged[truth].mean() > flagged[~truth].mean() + 0.1  # "always no" would give 0 and 0
    assert ours.p_yes.mean() == pytest.approx(truth.mean(), abs=0.05)
    assert "Predicting readmitted" in (folder / "readmission/report.html").read_text()


@pytest.mark.slow
def test_the_notebook_of_a_study_runs(tmp_path, real_data):
    notebook = shutil.copy(ROOT / "examples/study/study.ipynb", tmp_path)
    done = subprocess.run(
        [*loopback_only(), "jupyter", "execute", "--inplace", notebook],
        env=environment(GUSTO=str(real_data / "gusto" / "gusto.csv.gz"), HOME=str(tmp_path)),
        capture_output=True,
        text=True,
        timeout=900,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    (out,) = tmp_path.glob("study-*")
    assert len(list(out.glob("*/*.html"))) == 4
    # The trial found that tPA saves lives beside streptokinase.
    odds = pd.read_csv(out / "plain" / "coefficients.csv", index_col=0).loc["tx=tPA"]
    assert 0.7 < odds.ratio_low < odds.ratio_high < 0.95
