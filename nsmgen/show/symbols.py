"""A character in, LaTeX that prints it out, for pdflatex with no package but amsmath."""

import unicodedata

_LOWER = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega"
)
_UPPER = "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
GREEK = {
    unicodedata.lookup(f"GREEK {case} LETTER {name.replace('ambd', 'amd').upper()}"): name
    for case, names in (("SMALL", _LOWER), ("CAPITAL", _UPPER))
    for name in names.split()
}
ESCAPES = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}
# pdflatex prints these unaided.
ACCENTED = "ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝßàáâãäåæçèéêëìíîïñòóôõöøùúûüýÿČčĚěŁłŃńŐőŘřŠšŽž–—‘’“”ŒœıĲĳ¡¿"

_COMMANDS = (
    "±pm ∓mp ×times ÷div ·cdot ⋅cdot ∙bullet •bullet ∗ast ⊙odot ⊗otimes ⊕oplus ∘circ ≤le ≥ge ≠ne "
    "≈approx ≃simeq ≅cong ∼sim ≡equiv ∝propto ≪ll ≫gg ∞infty ∂partial ∇nabla ∆Delta ∑sum ∏prod "
    "∫int ∮oint √surd ∈in ∉notin ⊂subset ⊆subseteq ∪cup ∩cap ∅emptyset ∀forall ∃exists ¬neg ∧wedge "
    "∨vee →to ←leftarrow ↔leftrightarrow ↑uparrow ↓downarrow ⇒Rightarrow ⇐Leftarrow ↦mapsto "
    "⇔Leftrightarrow ⇌rightleftharpoons ⊤top ⊥perp ∠angle ‖| ∥parallel ⟨langle ⟩rangle ⌊lfloor "
    "⌋rfloor ⌈lceil ⌉rceil ℓell ℏhbar †dagger ‡ddagger §mathsection ¶mathparagraph ςvarsigma "
    "ϑvartheta ϕphi ϱvarrho «ll »gg ≦le ≧ge ⩽le ⩾ge"
)
_MATHEMATICS = {each[0]: f"\\{each[1:]}" for each in _COMMANDS.split()}
_MATHEMATICS |= {letter: f"\\{name}" for letter, name in GREEK.items()}
_MATHEMATICS |= {"°": r"{}^\circ", "′": "{}'", "−": "-", "‰": "{}^0/_{00}"}
_TEXT = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο⁄∕‐‒―‚", "ABEZHIKMNOPTXo//---,", strict=True))
_TEXT |= {"„": ",,", "£": r"\textit{\symbol{36}}", "€": "EUR", "©": "(c)", "®": "(R)"}
_COMBINING = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327"
_ACCENTS = dict(zip(_COMBINING, "`'^~=u.\"rHvdc", strict=True))


def stand_in(character: str) -> str:
    """A character that LaTeX's own fonts lack prints as its code point."""
    return _spelt(character) or f"[U+{ord(character):04X}]"


def _spelt(character: str) -> str | None:
    if character.isascii() or character in ACCENTED:
        return ESCAPES.get(character, character)
    if character in _MATHEMATICS:
        return rf"\ensuremath{{{_MATHEMATICS[character]}}}"
    if character in _TEXT:
        return _TEXT[character]
    if character in _ACCENTS:  # it follows its letter, so it is drawn backwards
        return rf"\llap{{\{_ACCENTS[character]}{{}}}}"
    kind, *codes = unicodedata.decomposition(character).split() or [""]
    if not codes and not kind:
        return None
    parts = [chr(int(code, 16)) for code in (kind, *codes) if code[0] != "<"]
    spellings = [spelling for part in parts if (spelling := _spelt(part))]
    if len(spellings) < len(parts):
        return None
    if parts[-1] in _ACCENTS and parts[0].isascii() and len(parts) == 2:
        return rf"\{_ACCENTS[parts[-1]]}{{{spellings[0]}}}"
    script = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}.get(kind, "")
    return f"{script}{{{''.join(spellings)}}}"
