"""Following a model that is being trained."""

import pytest
import torch
import torch.distributed as distributed

import tsrt
from tests.llm.tiny import assert_drawn_from, random_ids, tiny_model
from tsrt.llm import LocalLLM

peft = pytest.importorskip("peft")
LORA = {
    "plain": {},
    "rank-stabilised": {"use_rslora": True, "lora_dropout": 0.1},
    "on the head": {"target_modules": ["q_proj", "lm_head"]},
    "with whole modules": {"modules_to_save": ["embed_tokens", "lm_head", "input_layernorm"]},
}
NOT_PACKED = {"dora": {"use_dora": True}, "on embeddings": {"target_modules": ["embed_tokens"]}}


def with_lora(**settings):
    settings = {"r": 4, "lora_alpha": 6, "target_modules": "all-linear"} | settings
    return peft.get_peft_model(
        tiny_model(), peft.LoraConfig(task_type="CAUSAL_LM", **settings)
    ).eval()


@torch.no_grad()
def update(model):
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter += 0.05 * torch.randn(parameter.shape, generator=generator).to(parameter)


def sample(llm):
    return llm.sample([random_ids(20)], 3, max_tokens=6, seed=0)


@pytest.mark.parametrize("tied", [False, True])
def test_the_copy_changes_only_on_refresh(tied, device):
    model = tiny_model(tie_word_embeddings=tied, attention_bias=True).to(device)
    llm = LocalLLM(model, None, device, "float32")
    (before,) = sample(llm)
    update(model)
    assert torch.equal(sample(llm)[0].logprobs, before.logprobs)
    llm.refresh(model)
    assert_drawn_from(model, sample(llm))


@pytest.mark.parametrize("name", LORA | NOT_PACKED)
def test_lora(name):
    model = with_lora(**(LORA | NOT_PACKED)[name])
    llm = LocalLLM(model, None, "cpu", "float32")
    update(model)
    llm.refresh(model.train())
    groups = sample(llm)
    assert llm.packed == (name in LORA)
    assert model.get_base_model().training
    assert_drawn_from(model.eval(), groups)


def test_disabled_and_merged_adapters():
    model = with_lora()
    update(model)
    with model.disable_adapter():
        llm = LocalLLM(model, None, "cpu", "float32")
    assert_drawn_from(tiny_model(), sample(llm))
    model.merge_adapter()
    llm.refresh(model)
    assert_drawn_from(model, sample(llm))


def test_another_model_is_refused(llm):
    for other in (tiny_model(num_hidden_layers=3), tiny_model("gpt2")):
        with pytest.raises(tsrt.InputError, match="Make a new LocalLLM"):
            llm.refresh(other)
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    with pytest.raises(tsrt.InputError, match="Prompt and prefix tuning"):
        LocalLLM(peft.get_peft_model(tiny_model(), config))


@pytest.fixture
def mesh():
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield distributed.device_mesh.init_device_mesh("cpu", (1,))
    distributed.destroy_process_group()


def test_ddp_and_fsdp(mesh):
    from torch.distributed.fsdp import fully_shard

    model, plain = with_lora(), with_lora()
    update(model)
    plain.load_state_dict(model.state_dict())
    llm = LocalLLM(torch.nn.parallel.DistributedDataParallel(plain), None, "cpu", "float32")
    assert_drawn_from(plain, sample(llm))
    for module in [*model.get_base_model().model.layers, model]:
        fully_shard(module, mesh=mesh)
    assert_drawn_from(plain, sample(LocalLLM(model, None, "cpu", "float32")))
    with pytest.raises(tsrt.InputError, match="Train this one with DDP"):
        LocalLLM(fully_shard(tiny_model("gpt2"), mesh=mesh))
