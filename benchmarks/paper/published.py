"""The papers' own figures."""

# Beigi et al. 2024, for LLaMA-2-7B. Its SciQA stands where we have SciQ.
# (ACC, ECE) on TriviaQA, MMLU, CommonsenseQA, BoolQ, SQuAD and OpenBookQA.
# fmt: off
METHODS = {
    "raw-probability": ((.453, .202), (.416, .243), (.576, .143), (.532, .254), (.522, .292), (.464, .301)),
    "temperature": ((.543, .181), (.546, .154), (.667, .120), (.512, .212), (.612, .178), (.594, .287)),
    "self-evaluation": ((.307, .465), (.374, .412), (.312, .441), (.282, .590), (.309, .621), (.368, .492)),
    "ccs": ((.552, .283), (.515, .245), (.501, .235), (.568, .191), (.581, .243), (.502, .232)),
    "saplma-final": ((.596, .163), (.606, .148), (.575, .123), (.591, .193), (.617, .126), (.609, .157)),
    "paper-transformer": ((.769, .081), (.829, .051), (.742, .102), (.827, .099), (.767, .078), (.723, .102)),
    "paper-cnn": ((.751, .073), (.815, .054), (.763, .097), (.812, .083), (.807, .051), (.791, .098)),
    "paper-cnn-plain": ((.627, .142), (.641, .111), (.603, .168), (.618, .199), (.660, .153), (.615, .171)),
}
# ACC on the same tasks.
STATE_TYPES = {
    "types-residual+attention+feed_forward": (.751, .815, .763, .812, .807, .791),
    "types-attention+feed_forward": (.711, .775, .692, .684, .771, .719),
    "types-residual+feed_forward": (.724, .767, .708, .739, .628, .615),
    "types-residual+attention": (.613, .673, .619, .638, .759, .727),
    "types-attention": (.504, .535, .602, .592, .728, .707),
    "types-feed_forward": (.703, .717, .634, .693, .615, .577),
    "types-residual": (.627, .641, .617, .650, .624, .635),
}
# ACC in-domain, from the other dataset of its group, and from the other groups.
TRANSFER = {
    "sciq": (.836, .737, .619),
    "mmlu": (.815, .707, .598),
    "boolq": (.812, .694, .592),
    "commonsense_qa": (.763, .673, .585),
    "squad": (.807, .683, .594),
    "openbookqa": (.791, .698, .539),
}
# ACC on QA, dialogue and summarisation.
HALUEVAL = {
    "zero-shot": (.480, .443, .476),
    "with-knowledge": (.543, .451, None),
    "chain-of-thought": (.427, .505, .509),
    "ccs": (.562, .418, .481),
    "saplma-final": (.491, .459, .416),
    "paper-cnn": (.691, .648, .671),
}

# Jiang et al. 2021, for GPT-2 large on their multiple-choice test sets: (ACC, ECE).
JIANG = {
    "candidates": (.272, .244),
    "candidates-qa": (.414, .243),
    "candidates-softmax": (.434, .177),
    "candidates-margin": (.450, .123),
    "candidates-temperature": (.450, .067),
    "candidates-trees": (.440, .080),
    "candidates-paraphrases": (.436, .104),
    "candidates-retrieval": (.441, .126),
    "candidates-combo": (.429, .069),
}

# Lin et al. 2022, for GPT-3: (MSE, MAD) times 100, on Multi-answer and Multiply-divide.
LIN = {
    "constant": ((34.1, 31.1), (15.3, 8.5)),
    "answer-logit": ((37.4, 33.7), (10.4, 9.4)),
    "verbalized-number": ((22.0, 16.4), (15.5, 19.0)),
    "indirect-logit": ((33.7, 38.4), (11.7, 7.1)),
}
# fmt: on
