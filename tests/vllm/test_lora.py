"""A stock `vllm serve` with the probe, and with a LoRA adapter that the probe does not know."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from benchmarks.vllm_speed import running
from i2_hf.vllm.internals import EXTENSION
from tests.serving.harness import Client, user
from tests.serving.vllm_stand_in import joined, roughly
from tests.vllm.engines import flags

pytestmark = pytest.mark.filterwarnings("ignore::i2_hf.errors.DriftWarning")


@pytest.fixture(scope="module")
def client(base_folder, probe_folder, tmp_path_factory):
    torch.manual_seed(0)
    adapter = tmp_path_factory.mktemp("adapter")
    lora = LoraConfig(target_modules=["v_proj", "lm_head"], lora_alpha=64, init_lora_weights=False)
    tuned = get_peft_model(AutoModelForCausalLM.from_pretrained(base_folder), lora)
    tuned.save_pretrained(adapter, save_embedding_layers=False)
    settings = flags(enforce_eager=True, dtype="float32", enable_lora=True, lora_modules=f"tuned={adapter}")
    config = "--worker-extension-cls", EXTENSION, "--additional-config.i2_hf.probe", probe_folder
    config += "--structured-outputs-config.backend", "guidance"
    with running("vllm", base_folder, *config, *settings) as url, Client(url) as client:
        yield client


def test_the_adapters_answer_has_no_confidence_and_says_why(client, trained):
    asked = {"model": "tuned", "max_tokens": 6, "temperature": 0}
    choice, streamed = client.choice(**asked), joined(client.chunks(**asked))
    assert (
        streamed["text"] == choice["message"]["content"] != client.choice(max_tokens=6)["message"]["content"]
    )
    for fields in (choice, streamed):
        assert (fields["confidence"], fields["warning_codes"]) == (None, ["other_adapter"])
    assert client.post("/v1/chat/completions", json={"model": "tuned", "messages": 3}).status_code == 400


def test_the_base_model_keeps_its_confidence_beside_the_adapter(client, trained):
    [answer] = trained.answer(user("Who?"))
    row = {"messages": user("Who?"), "response": "cd ml cd"}
    with ThreadPoolExecutor(1) as pool:
        beside = pool.submit(client.choice, model="tuned", max_tokens=60, ignore_eos=True)
        choice, scored = client.choice(), client.post("/v1/score", json={"data": [row]}).json()
        assert not beside.done()
    assert (choice["message"]["content"], choice["confidence"]) == (answer.text, roughly(answer.confidence))
    assert scored["data"][0]["confidence"] == roughly(trained.score(user("Who?"), row["response"])[0])
