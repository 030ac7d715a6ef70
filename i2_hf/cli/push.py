"""`push`."""

from typing import Annotated

from typer import Argument, Option

from i2_hf.cli.options import Probe, locate_probe
from i2_hf.cli.printing import say


def push(
    repo_id: Annotated[str, Argument(help="Where to upload it, such as me/my-probe.")],
    probe: Probe,
    private: Annotated[bool, Option("--private", help="Upload only to a private repository.")] = False,
    revision: Annotated[str | None, Option(help="The branch to upload to.")] = None,
    publish_prompt: Annotated[
        bool, Option("--publish-prompt", help="Allow a prompt with your log's system message or examples.")
    ] = False,
) -> None:
    """Upload a probe with its card. No language model, states or questions go with it."""
    from i2_hf.modeling import InternalInspectorForCausalLM
    from i2_hf.sharing.loading import ProbeLoader

    model = ProbeLoader(locate_probe(probe)).load(InternalInspectorForCausalLM)
    commit = model.push_to_hub(
        repo_id, private=private or None, revision=revision, publish_prompt=publish_prompt
    )
    say(commit.commit_url)
