import pytest

from i2_hf import InternalInspectorForCausalLM
from tests.browser import browser, page
from tests.serving.harness import serving, writing
from tests.serving.stand_in import standing_in

__all__ = ["browser", "page"]


@pytest.fixture(scope="module")
def upstream():
    with standing_in() as stand_in:
        yield stand_in


@pytest.fixture(scope="module")
def model(probe_folder):
    """For the server. The `trained` fixture is another copy, to compare with."""
    return InternalInspectorForCausalLM.from_pretrained(probe_folder)


@pytest.fixture(scope="module")
def client(model):
    with serving(model, name="tiny", max_context=512) as client:
        yield client


@pytest.fixture(scope="module")
def sentence_model(sentence_probe_folder):
    return writing(sentence_probe_folder, [*"CDef.", "Ġ", ".Ċ"])
