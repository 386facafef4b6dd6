import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import tsrt
from tests.align.tiny import PAIR, save_bases
from tests.llm.tiny import tiny_model, tiny_tokenizer
from tsrt.align.language import Question, Windows
from tsrt.align.metrics import as_channels, select_metrics
from tsrt.align.training import run
from tsrt.align.training.reading import columns, measure
from tsrt.align.training.recipe import read_recipe
from tsrt.align.training.warm_start import WarmStart, digit_labels
from tsrt.training import Draw, Lora, Trainer

MEAN = "What is the mean of load?"


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    save_bases(tmp_path)
    monkeypatch.chdir(tmp_path)
    return read_recipe("tiny.toml")


def train(recipe, out="model", **options):
    return run.train_align(recipe, out, **{"device": "cpu", "precision": "float32"} | options)


def weights(folder):
    return {k: v for file in Path(folder).glob("*.safetensors") for k, v in load_file(file).items()}


def changed(before, after):
    return {name for name in before if not torch.equal(before[name], after[name])}


def test_the_default_pairing_trains_saves_loads_and_answers(recipe, run_tsrt):
    rows = np.random.default_rng(0).normal(size=(200, 2)).cumsum(0)
    np.savetxt("mine.csv", rows, delimiter=",", header="a,b", comments="")
    code, out, err = run_tsrt("train", "align", "mine.csv", "--config=tiny.toml", "--out=model")
    assert code == 0, err
    assert out.startswith("stage,step,validation,kept\nwarm_start,0,")

    warm, final = weights("model/warm-start"), weights("model")
    tuned = changed(warm, final)  # by GRPO, end to end
    assert {"model.layers.0.mlp.up_proj.weight", "model.embed_tokens.weight"} <= tuned
    assert {"pool_query", "reader.channel_index"} <= tuned
    assert not final.keys() & weights("AutonLab/MOMENT-1-base").keys()
    assert len(list(Path("model").glob("model-*-of-*.safetensors"))) > 1

    model = tsrt.TSAlign.from_pretrained("model")
    [check] = model.ask(PAIR, MEAN).checks
    assert check.exact == pytest.approx(PAIR["load"].mean())
    assert isinstance(check.stated, float)
    assert run_tsrt("train", "align", "--config=tiny.toml", "--out=model")[0] == 2


def test_it_learns_to_read_a_shape(recipe):
    """Only the soft tokens show a trend, so the best constant is all that the rest can earn."""
    data = replace(recipe.data, metrics=("trend",), max_channels=1, shortest=24, longest=24)
    reading = replace(recipe.reading, series=400, steps=150, batch_size=32, learning_rate=1e-2)
    settings = {"steps": 80, "batch_size": 2, "drills": 12, "captions": 0, "validation_series": 96}
    warm = replace(recipe.warm_start, **settings, learning_rate=3e-3, validate_every=999)
    tokenizer = tiny_tokenizer()
    tokenizer.save_pretrained("llm")
    tiny_model(num_hidden_layers=1, initializer_range=0.05).save_pretrained("llm")
    small = replace(recipe, llm="llm", data=data, reading=reading, warm_start=warm, grpo=None)
    scores = train(small)["warm_start"].validation
    assert scores[80]["score"] > 0.55  # the best constant gets 0.4


def test_a_resumed_run_ends_as_an_unbroken_one(recipe, monkeypatch):
    recipe = replace(recipe, grpo=replace(recipe.grpo, save_every=1))
    train(recipe, "whole")
    step = Trainer.step

    def interrupted(trainer):
        if hasattr(trainer.config, "rollouts") and trainer.steps == 1:
            raise KeyboardInterrupt
        return step(trainer)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", interrupted)
        with pytest.raises(KeyboardInterrupt):
            train(recipe)
    train(recipe, resume=True)
    assert not changed(weights("whole"), weights("model"))


def test_a_resume_notices_any_change_in_the_files(recipe):
    def identity(values, names="ab"):
        windows = Windows([[as_channels(values, list(names))]])
        return run._load(recipe, windows, "cpu", "float32")[1].identity

    values = np.random.default_rng(0).normal(size=(2, 4000))
    edited = values.copy()
    edited[0, 1] += 1
    assert identity(values) == identity(values.copy())
    assert identity(values) not in (identity(edited), identity(values, "ba"))


def test_lora_with_chronos_2(recipe, tiny_chronos):
    train(replace(recipe, encoder=str(tiny_chronos), lora=Lora(rank=2), schedule="curriculum"))
    base, tuned = weights("Qwen/Qwen3-4B-Instruct-2507"), weights("model")
    name = "model.layers.0.mlp.up_proj.weight"
    assert 0 < torch.linalg.matrix_rank(tuned[name] - base[name], atol=1e-5) <= 4  # two stages
    assert torch.equal(tuned["model.norm.weight"], base["model.norm.weight"])
    assert tsrt.TSAlign.from_pretrained("model").ask(PAIR, MEAN).checks[0].label == "mean of load"


def test_some_of_the_llms_layers_are_kept(recipe):
    still = replace(recipe.warm_start, learning_rate=1e-9)
    train(replace(recipe, llm_layers=(1,), reading=None, warm_start=still, grpo=None))
    base, kept = weights("Qwen/Qwen3-4B-Instruct-2507"), weights("model")
    name = "model.layers.{}.mlp.up_proj.weight".format
    torch.testing.assert_close(kept[name(0)], base[name(1)])
    assert name(1) not in kept
    assert tsrt.TSAlign.from_pretrained("model").ask(PAIR, MEAN).checks[0].label == "mean of load"


def test_an_llm_that_has_no_packed_layers(recipe):
    tiny_model("gemma2", num_hidden_layers=1).save_pretrained("gemma")
    tiny_tokenizer().save_pretrained("gemma")
    train(replace(recipe, llm="gemma", reading=None))
    assert json.loads(Path("model/config.json").read_text())["model_type"] == "gemma2"
    assert tsrt.TSAlign.from_pretrained("model").ask(PAIR, MEAN).checks[0].label == "mean of load"


@pytest.mark.gpu
def test_on_the_gpu(recipe):
    train(recipe, device="cuda", precision="auto")
    cpu, gpu = (tsrt.TSAlign.from_pretrained("model", x, "float32") for x in ("cpu", "cuda"))
    expected = cpu.prompt_embeddings(PAIR, MEAN)
    torch.testing.assert_close(gpu.prompt_embeddings(PAIR, MEAN), expected, atol=1e-2, rtol=1e-2)
    assert gpu.ask(PAIR, MEAN).checks[0].label == "mean of load"


def started(recipe, **changes):
    network, teacher = run._load(recipe, None, "cpu", "float32")
    config = replace(recipe.warm_start, device="cpu", precision="float32", **changes)
    return Trainer(WarmStart(network, teacher, config), config), teacher


def test_the_curriculum_adds_kinds_in_turn_and_encodes_each_series_once(recipe, monkeypatch):
    trainer, teacher = started(replace(recipe, schedule="curriculum"), steps=4, captions=1)
    encoder, rows = teacher.encoder(trainer.replica), []
    embed = encoder.embed_patches
    monkeypatch.setattr(encoder, "embed_patches", lambda x, **k: rows.extend(x) or embed(x, **k))
    order = ["univariate", "bivariate", "multivariate", "caption"]
    for step in range(4):
        rows.clear()
        tasks = teacher.tasks([Draw(0, seed, step) for seed in range(40)], trainer.replica)
        kinds = {t.asked.metric.kind if isinstance(t.asked, Question) else "caption" for t in tasks}
        assert kinds == set(order[: step + 1])
        assert len(rows) == sum(len(lesson.series.names) for lesson in {t.lesson for t in tasks})


def test_without_its_aids_the_warm_start_is_cross_entropy(recipe):
    trainer, teacher = started(recipe, softness=0, hint=0, caption_weight=1, captions=1)
    objective, llm = trainer.objective, trainer.objective.model.llm
    tasks = teacher.tasks([Draw(0, seed, 0) for seed in range(3)], trainer.replica)
    expected, table = 0, llm.get_input_embeddings()
    for task, runs in zip(tasks, teacher.prompts(objective.model, tasks)[0], strict=True):
        answer = torch.tensor([*teacher.tokenizer(task.answer)["input_ids"], 2])
        inputs = torch.cat([table(x) if x.ndim == 1 else x for x in (*runs, answer[:-1])])
        logits = llm(inputs_embeds=inputs[None]).logits[0, -len(answer) :]
        expected += torch.nn.functional.cross_entropy(logits, answer, reduction="sum").item()
    assert objective.loss(trainer.replica.model, tasks).item() == pytest.approx(expected, rel=1e-4)


def test_a_drill_has_the_cue_and_the_answer_of_one_other_series(recipe):
    trainer, teacher = started(recipe, drills=3, questions=6)
    objective = trainer.objective
    work = objective.prepare([Draw(0, seed, 0) for seed in range(4)])
    drills = [task for batch in work.batches for task in batch if task.donor]
    assert {"trend", "correlation"} == {task.asked.metric.key for task in drills}
    prompts, soft = teacher.prompts(objective.model, drills)
    for task, (*_, cue, _) in zip(drills, prompts, strict=True):
        channels = sorted(task.asked.fact.channels)
        assert task.asked.fact.series is task.donor.series is not task.lesson.series
        assert sorted(cue.tolist()) == sorted(soft[task.donor].channels[channels].tolist())


@pytest.mark.parametrize(("text", "exact", "spread"), [("-0.7", -0.68, 0.1), ("12.5", 12.46, 1.5)])
def test_soft_digits_are_those_of_rounded_noisy_values(text, exact, spread):
    noisy = np.random.default_rng(0).normal(abs(exact), spread, 400_000)
    written = text.strip("-").replace(".", "")
    tenths = np.round(noisy * 10).astype(int)
    tenths = tenths[tenths >= (100 if len(written) == 3 else 0)]
    for place, label in enumerate(digit_labels(text, exact, spread)):
        digits = tenths // 10 ** (len(written) - 1 - place) % 10
        shares = np.bincount(digits, minlength=10) / len(digits)
        np.testing.assert_allclose(label, shares, atol=0.02)
        tenths = tenths[digits == int(written[place])]


def test_the_reading_stage_has_targets_with_no_level_or_size():
    values = np.random.default_rng(0).normal(size=(3, 50)).cumsum(1) * 40 + 7
    wanted = columns(select_metrics("mean,max,correlation,highest_channel"))
    assert wanted == [("max", 0), ("correlation", 1), ("correlation", 2)]
    r, peaks = np.corrcoef(values), (values.max(1) - values.mean(1)) / values.std(1)
    expected = [[peaks[i], r[i, (i + 1) % 3], r[i, (i + 2) % 3]] for i in range(3)]
    np.testing.assert_allclose(measure(as_channels(values), wanted), expected, atol=1e-5)


def test_the_shipped_recipes():
    paper, cpu = read_recipe("paper"), read_recipe("cpu")
    assert (paper.grpo.steps, paper.lora, paper.frozen) == (2000, None, ())
    assert None not in (cpu.warm_start, cpu.grpo)
    for recipe in paper, cpu:
        assert len(columns(select_metrics(recipe.data.metrics))) <= recipe.projector.features


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"warm_start": None, "grpo": None}, "nothing to train"),
        ({"frozen": ("raeder",)}, "no parameter has 'raeder'"),
        ({"llm_layers": (0, 2)}, "some of the LLM's 2 layers"),
        ({"projector": {"features": 1}}, "Raise features"),
        ({"data": {"metrics": ["trnd"]}}, "Did you mean 'trend'"),
        ({"data": {"metrics": ["lead"], "max_channels": 1}, "reading": None}, "Raise max_channels"),
    ],
)
def test_refusals(recipe, changes, message):
    with pytest.raises(tsrt.InputError, match=message):
        train(replace(recipe, **changes))
