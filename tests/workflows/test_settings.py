import pytest

from opforge import InputError
from opforge.workflows.arms import StudyRunConfig
from opforge.workflows.config import RunConfig
from opforge.workflows.settings import load_settings, presets
from opforge.workflows.tune import TuneConfig

CLEAN = "data:\n  uri: pairs.npz\ntrain:\n  learning_rate: 0.001\n  optimizer: adamw\n"


def parse(source, *overrides):
    return RunConfig.parse(load_settings(source, overrides))


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("0.001", "1e-3").encode(),
        CLEAN.replace("0.001", '"1E-3"').encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("train", "Train").replace("adamw", "AdamW").replace("_", "-").encode(),
        f"{CLEAN}lr2:\n  # weight: 0\nmodel: Smooth\n".encode(),
    ],
)
def test_a_file_as_users_save_it_means_the_same(tmp_path, typed):
    (tmp_path / "clean.yaml").write_text(CLEAN)
    (tmp_path / "typed.yaml").write_bytes(typed)
    overrides = ("train.epochs=1e2", "model.width=8")
    assert parse(tmp_path / "typed.yaml", *overrides) == parse(tmp_path / "clean.yaml", *overrides)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epocs=3", "train.epocs: unknown key. Did you mean 'epochs'"),
        ("model.widht=3", "model.widht: unknown key. Did you mean 'width'"),
        ("data.simulate.viscocity=3", "data.simulate.viscocity: unknown key. Did you mean 'viscosity'"),
        ("data.simulate.viscosity=-1", "data.simulate.viscosity: must be above 0"),
        ("train.epochs=0", "train.epochs: .* greater than or equal to 1"),
        ("train.epochs=true", "train.epochs: .*true"),
        ("lr2.temperature=nan", "lr2.temperature: .* finite"),
        ("train=3", "train: expected a section"),
        ("name=../up", "name: use up to 100"),
        ("data.uri=pairs.npz", "not both"),
        ("epochs", "key=value"),
    ],
)
def test_a_bad_setting_is_named(override, message):
    with pytest.raises(InputError, match=message):
        parse("burgers", override)


@pytest.mark.parametrize("text", ["007", "1.10", "1e3", "true", "2027-01-02"])
def test_text_that_looks_like_another_type_stays_as_typed(tmp_path, text):
    (tmp_path / "named.yaml").write_text(f"{CLEAN}name: {text}\n")
    assert parse(tmp_path / "named.yaml").name == parse("burgers", f"name={text}").name == text


def test_a_repeated_key_is_refused(tmp_path):
    (tmp_path / "twice.yaml").write_text(CLEAN + "train:\n  epochs: 3\n")
    with pytest.raises(InputError, match="(?s)twice.yaml.*duplicate key"):
        parse(tmp_path / "twice.yaml")


@pytest.mark.parametrize("name", presets())
def test_presets_are_valid_and_survive_a_dump(name):
    schema = {"tune": TuneConfig, "study": StudyRunConfig}.get(name.partition("-")[0], RunConfig)
    config = schema.parse(load_settings(name))
    assert schema.parse(config.model_dump(mode="json")) == config
