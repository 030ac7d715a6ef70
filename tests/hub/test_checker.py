"""A checker on the Hub: its adapter goes with it, and no local path does."""

import pytest

from i2_hf import InternalInspectorForCausalLM

ASKED, TEXT = {"question": "What is it?", "context": "Fgh khh. Gkk fkh."}, "Fgh khh. Xyz zzx."


@pytest.mark.filterwarnings("ignore:.*has no Hub id")
def test_a_pushed_checker_gives_the_same_scores(hub, new_user, cli, checker, checker_folder, encoder_folder):
    with new_user(signed_in=True):
        cli("push", "--probe", checker_folder, "me/checker")
    assert not any(
        str(encoder_folder.parent).encode() in file for file in hub.repos["me/checker"].files().values()
    )
    with new_user():
        loaded = InternalInspectorForCausalLM.from_pretrained("me/checker", encoder_folder, dtype="float32")
        assert loaded.score(ASKED, TEXT) == checker.score(ASKED, TEXT)
