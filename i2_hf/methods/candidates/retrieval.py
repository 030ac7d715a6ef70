"""Find the document of a corpus that is nearest to a question, by TF-IDF."""

import re
from dataclasses import replace

import numpy as np

from i2_hf.data.example import Example
from i2_hf.errors import DataError

SENTENCES = 3


class Retriever:
    def __init__(self, documents: list[str]) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer

        self.documents = documents
        self._vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, stop_words="english")
        try:
            self._index = self._vectorizer.fit_transform(documents).T.tocsr()
        except ValueError as error:
            raise DataError("The corpus holds no word to search by.") from error

    def __call__(self, example: Example) -> Example:
        """`example` with the opening of the nearest document, other than its own passage, added."""
        similarity = (self._vectorizer.transform([example.question]) @ self._index).toarray()[0]
        for row in np.argsort(-similarity, kind="stable")[:2]:
            if similarity[row] > 0 and self.documents[row] != (example.context or "").strip():
                parts = (example.context, opening(self.documents[row]))
                return replace(example, context="\n\n".join(filter(None, parts)))
        return example


def opening(document: str) -> str:
    """The first sentences of its first paragraph, past a title."""
    paragraphs = [" ".join(one.split()) for one in re.split(r"\n\s*\n", document)]
    first = next((one for one in paragraphs if re.search(r"[.!?。]( |$)", one)), paragraphs[0])
    return " ".join(re.split(r"(?<=[.!?。])(?<!\b[A-Z]\.)\s+(?![a-z])", first)[:SENTENCES])
