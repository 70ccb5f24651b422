"""Mutation rules for C: patterns over the lines of a function's body, one statement a line."""

import re

import names

OPERATORS = {"+": "-", "-": "+", "*": "+", "/": "*", "%": "/"}
COMPARISONS = {"<": "<=", "<=": "<", ">": ">=", ">=": ">", "==": "!="}
FUNCTIONS = {"fmaxf": "fminf", "expf": "exp2f", "logf": "log2f", "sqrtf": ""}
ACCUMULATORS = {"float": "_Float16", "int32_t": "int16_t"}
CONDITION = r"(?:\w+ [<>]=? \w+|isnan\(\w+\))"


def constants(text):
    if text.endswith("f"):
        return [f"{value}f" for value in names.wrong_constants(float(text[:-1]))]
    return [str(value) for value in names.wrong_constants(int(text))]


def rules(scope):
    """Each rule's name, a pattern, and what may replace the text that the pattern matches."""
    return [
        ("mask", rf"{CONDITION} (?:&&|\|\|) | (?:&&|\|\|) {CONDITION}", lambda text: [""]),
        ("mask", r"&&", lambda text: ["||"]),
        ("mask", r"(?<=if \().*(?=\) \{)|(?<== )[^?=\n]*(?= \?)", lambda text: ["1", "0"]),
        ("bound", r"(?<= )(?:[<>]=?|==)(?= )", lambda text: [COMPARISONS[text]]),
        ("bound", r"(?<=< )\w+", lambda text: [f"{text} - 1"]),
        ("bound", r"(?<== )0(?=; )", lambda text: ["1"]),
        ("bound", any_of(names.SIZES), lambda text: [names.SIZES[text]]),
        (
            "index",
            r"(?<!long )" + any_of(names.INDICES) + r"(?! <|\+\+)",
            lambda text: [names.INDICES[text]],
        ),
        ("index", r"\]", lambda text: [" + 1]", " - 1]"]),
        ("stride", r"\bstride_\w+", lambda text: names.wrong_strides(text, scope)),
        ("operator", r"(?<= )[-+*/%](?= )", lambda text: [OPERATORS[text]]),
        ("operator", r"\+=", lambda text: ["-=", "="]),
        ("operator", any_of(FUNCTIONS), lambda text: [FUNCTIONS[text]]),
        ("initial", r"(?<= = )(?:0\.0f|0)(?=;$)", lambda text: ["1"]),
        ("initial", r"-INFINITY", lambda text: ["0.0f", "-1e4f", "INFINITY"]),
        (
            "constant",
            r"(?<! = )\b0(?:\.0f)?(?![\w.])|\b(?:[1-9]\d*|0\.\d\d+f|1\.0f|1e-\df)(?![\w.])",
            constants,
        ),
        ("accumulator", any_of(ACCUMULATORS) + r"(?= \w)", lambda text: [ACCUMULATORS[text]]),
    ]


def any_of(words):
    return rf"\b(?:{'|'.join(words)})\b"


def normalise(source):
    return source


def mutate(source):
    """Yields the rule's name and the mutated source, which need not compile."""
    body = source.index("{")
    scope = re.findall(r"\w+", source[:body])
    words = set(re.findall(r"\w+", source))
    for rule, pattern, replacements in rules(scope):
        for match in re.compile(pattern, re.MULTILINE).finditer(source, body):
            for text in replacements(match[0]):
                if rule in ("bound", "index") and text.isidentifier() and text not in words:
                    continue
                yield rule, source[: match.start()] + text + source[match.end() :]
