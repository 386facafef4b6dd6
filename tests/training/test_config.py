import pytest

from tsrt import InputError
from tsrt.training.config import GRPOConfig, Lora, TrainingConfig


def test_a_file_sets_fields_and_tables_over_the_defaults_given(tmp_path):
    (tmp_path / "run.toml").write_text('steps = 5\nkl = 1\n[lora]\nrank = 4\ntargets = ["q_proj"]')
    config = GRPOConfig.from_toml(tmp_path / "run.toml", steps=9, rollouts=3)
    assert config == GRPOConfig(steps=5, rollouts=3, kl=1.0, lora=Lora(rank=4, targets=("q_proj",)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learning_rat = 1", "no setting 'learning_rat'. Write learning_rate"),
        ("rollouts = 8", "no setting 'rollouts'"),
        ("[lora]\nrnak = 1", r"\[lora\] There is no setting 'rnak'. Write rank"),
        ("lora = true", "lora must be a table"),
        ('[lora]\ntargets = "q_proj"', "targets must be a list"),
        ("steps = 1.5", "steps must be a whole number"),
        ("steps = true", "steps must be a whole number"),
        ("steps = 0", "steps must be at least 1"),
        ('learning_rate = "1e-4"', "learning_rate must be a number"),
        ("learning_rate = 0", "learning_rate must be above 0"),
        ("learning_rate = nan", "learning_rate must be above 0"),
        ("learning_rate = inf", "finite"),
        ("warmup = 100", "warmup must be at least 0 and at most 1"),
        ('schedule = "step"', "one of linear, cosine, constant"),
        ("steps = ", "line 1|end of document"),
    ],
)
def test_bad_settings_are_refused_with_the_file_name(tmp_path, text, message):
    (tmp_path / "run.toml").write_text(text)
    with pytest.raises(InputError, match=f"run.toml.*({message})"):
        TrainingConfig.from_toml(tmp_path / "run.toml")


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="Cannot read"):
        TrainingConfig.from_toml(tmp_path / "absent.toml")


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("constant", [0.5, 1, 1, 1, 1]),
        ("linear", [0.5, 1, 1, 2 / 3, 1 / 3]),
        ("cosine", [0.5, 1, 1, 0.75, 0.25]),
    ],
)
def test_schedules_warm_up_then_decay(schedule, rates):
    config = TrainingConfig(steps=5, warmup=0.4, learning_rate=1, schedule=schedule)
    assert [config.rate(step) for step in range(5)] == pytest.approx(rates)
