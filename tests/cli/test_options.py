from i2_hf.cli.options import DataOptions
from i2_hf.data.loading import FOR_TESTING


def test_evidence_reaches_the_rows(cli, jsonl):
    chat = [{"role": "system", "content": "It opened in 1932."}, {"role": "user", "content": "When?"}]
    rows = str(jsonl([{"messages": chat, "response": "In 1932."}]))
    [example] = DataOptions([rows], evidence="system").load(FOR_TESTING).examples
    assert example.evidence == ("system",)
    assert "'tool'" in cli("preview", "--data", rows, "--evidence", "assistant", status=2).err
