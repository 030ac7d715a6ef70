// Reading JSON. An order number can have more digits than a JavaScript number holds, so it keeps its source.

export function parseOr(text, fallback) {
  try {
    return JSON.parse(text, keepDigits) ?? fallback;
  } catch {
    return fallback;
  }
}

function keepDigits(_, value, context) {
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return isRounded && context ? JSON.rawJSON(context.source) : value;
}
