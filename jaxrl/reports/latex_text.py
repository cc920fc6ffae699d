"""Any text in ASCII that pdflatex takes without a further package."""

import unicodedata

SPECIAL = {letter: f"\\{letter}" for letter in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}
NAMED = {"ß": "ss", "æ": "ae", "Æ": "AE", "œ": "oe", "ø": "o", "Ø": "O", "ł": "l", "Ł": "L"}
MARKS = {
    "\N{EN DASH}": "--",
    "\N{EM DASH}": "---",
    "\N{MINUS SIGN}": "$-$",
    "\N{LEFT SINGLE QUOTATION MARK}": "`",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    "\N{LEFT DOUBLE QUOTATION MARK}": "``",
    "\N{RIGHT DOUBLE QUOTATION MARK}": "''",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "°": r"$^\circ$",
    "²": "$^2$",
    "³": "$^3$",
}
SYMBOLS = {"±": "pm", "≤": "leq", "≥": "geq", "≈": "approx", "≠": "neq", "→": "to", "∞": "infty"}
SYMBOLS |= {"·": "cdot", "†": "dagger", "√": "surd", "ℓ": "ell", "ς": "varsigma"}  # noqa: RUF001
GREEK = (  # noqa: SIM905
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi - pi rho - sigma tau "
    "upsilon phi chi psi omega"
).split()
# TeX has no command for a Greek letter that looks like a Latin one.
CAPITALS = "AB--EZH-IK-MN-O-P--T--X--"
ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)

LETTERS = (
    {
        chr(0x391 + i): f"$\\{x.title()}$" if CAPITALS[i] == "-" else CAPITALS[i]
        for i, x in enumerate(GREEK)
        if i != 17
    }
    | {chr(0x3B1 + i): "o" if x == "-" else f"$\\{x}$" for i, x in enumerate(GREEK)}
    | {letter: f"{{\\{name}}}" for letter, name in NAMED.items()}
    | {letter: f"$\\{name}$" for letter, name in SYMBOLS.items()}
    | SPECIAL
    | MARKS
)


def _letter(letter: str) -> str:
    if letter in LETTERS or letter.isascii():
        return LETTERS.get(letter, letter)
    parts = unicodedata.normalize("NFKD", letter)
    base, accents = parts[0], parts[1:]
    if accents in ACCENTS and base.isascii() and base.isalpha():
        return f"\\{ACCENTS[accents]}{{{base}}}"
    return "".join(map(_letter, parts)) if parts != letter else f"[U+{ord(letter):04X}]"


def literal(text: str) -> str:
    """In braces, since a [ or a * that begins a row would belong to the command before it."""
    return "{" + "".join(map(_letter, unicodedata.normalize("NFC", text))) + "}"
