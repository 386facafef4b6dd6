"""What a save may replace."""

import shutil
from pathlib import Path

import pytest

import tsrt

SAVED = Path(__file__).parents[1] / "saved"
NOT_MODEL = shutil.ignore_patterns("expected.json")
OPENERS = {
    "forecaster": "Forecaster",
    "vision-forecaster": "Forecaster",
    "encoder": "Encoder",
    "image-classifier": "ImageClassifier",
    "ts-align": "TSAlign",
}


def load(kind, folder=None):
    return getattr(tsrt, OPENERS[kind]).from_pretrained(folder or SAVED / kind, "cpu", "float32")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("kind", OPENERS)
def test_another_model_is_never_replaced(kind, tmp_path):
    model = load(kind)
    for other in {*OPENERS, "context-forecaster/llm", "exported/moment"} - {kind}:
        shutil.copytree(SAVED / other, tmp_path / other)
        with pytest.raises(tsrt.InputError, match="holds another model"):
            model.save_pretrained(tmp_path / other)
        assert contents(tmp_path / other) == contents(SAVED / other)


@pytest.mark.parametrize("file", ["model.safetensors", "adapter_config.json"])
def test_bare_weights_and_adapters_are_other_models(file, tmp_path):
    (tmp_path / file).touch()
    with pytest.raises(tsrt.InputError, match="holds another model"):
        load("forecaster").save_pretrained(tmp_path)


@pytest.mark.parametrize("kind", OPENERS)
def test_a_model_of_the_same_kind_is_replaced_whole(kind, tmp_path):
    used = shutil.copytree(SAVED / kind, tmp_path / "used", ignore=NOT_MODEL)
    model = load(kind, used)
    for name in "model.safetensors", "model-00003-of-00003.safetensors", "notes.txt":
        (used / name).unlink(missing_ok=True)  # it may be mapped
        (used / name).write_text("old")
    model.save_pretrained(used)
    model.save_pretrained(tmp_path / "new")
    assert contents(used) == contents(tmp_path / "new") | {"notes.txt": b"old"}
    load(kind, used)


def test_ts_align_saves_its_own_projector_after_its_folder_changed(tmp_path):
    used, file = shutil.copytree(SAVED / "ts-align", tmp_path / "used"), "projector.safetensors"
    model = load("ts-align", used)
    (used / file).unlink()
    model.save_pretrained(used)
    assert (used / file).read_bytes() == (SAVED / "ts-align" / file).read_bytes()
