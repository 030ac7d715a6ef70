from concurrent.futures import ThreadPoolExecutor

from i2_hf.vllm.loading import start_probe
from i2_hf.vllm.sums import RequestSums
from tests.serving.harness import CHAT, body, serving, wait_until
from tests.vllm.engines import flags


def test_memory_is_flat_over_a_thousand_requests_of_which_some_are_dropped(long_probe):
    settings = flags(enforce_eager=True, max_num_seqs=32, max_num_batched_tokens=512)
    model = start_probe(str(long_probe), None, "float32", settings)
    decoder = model.reader.decoder

    def ask(number):
        if number % 20:
            return client.choice(context="Fgh.", max_tokens=1)
        with client.stream("POST", CHAT, json=body(context="Fgh.", max_tokens=200, stream=True)) as reply:
            return next(reply.iter_lines())

    def bytes_after(requests):
        with ThreadPoolExecutor(32) as pool:
            assert all(pool.map(ask, range(requests)))
        wait_until(lambda: not (decoder.rows or decoder.client._tasks))
        client.choice(context="Fgh.", max_tokens=1)  # vLLM keeps the tensors of its latest step.
        return decoder.client.call("tensor_bytes")[0]

    try:
        with serving(model) as client:
            before = bytes_after(40)
            # vLLM's own buffers grow to the largest batch. One step of each dropped request is over 38,000.
            assert bytes_after(1000) - before < 16_000
            assert decoder.client.call("instances", RequestSums.__name__) == [0]
            assert not (decoder._open or decoder._changed)
    finally:
        decoder.client._engine.shutdown()
