// A promptfoo assertion: the output passes if the test's `context` supports each of its sentences.
const url = process.env.I2_HF_URL ?? "http://localhost:8000";

module.exports = async (output, { vars }) => {
  const reply = await fetch(`${url}/v1/score`, {
    method: "POST",
    headers: { "content-type": "application/json", authorization: `Bearer ${process.env.I2_HF_API_KEY}` },
    body: JSON.stringify({ data: [{ question: vars.question, context: vars.context, response: output }] }),
  });
  const { data, error } = await reply.json();
  if (error) throw new Error(error.message);

  const [{ confidence, sentences, warnings }] = data;
  if (confidence === null) return { pass: false, score: 0, reason: warnings.join(" ") };
  const flagged = sentences.filter((sentence) => sentence.flagged).map((sentence) => sentence.text);
  const reason = flagged.length ? `Not supported: ${flagged.join(" ")}` : "No sentence is flagged.";
  return { pass: sentences.length > 0 && flagged.length === 0, score: confidence, reason };
};
