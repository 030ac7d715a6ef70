"""Upload a probe and use it by its id. Run `hf auth login` first.

python examples/publish.py my-probe me/my-probe
"""

import sys

from transformers import pipeline

import i2_hf

folder, repo_id = sys.argv[1:]
model = i2_hf.InternalInspectorForCausalLM.from_pretrained(folder)
print(model.push_to_hub(repo_id, private=True).commit_url)

pipe = pipeline("text-generation", model=repo_id)
print(pipe([{"role": "user", "content": "What is 3 + 4?"}])[0]["confidence"])
