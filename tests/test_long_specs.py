"""A long spec that is past a limit is refused from a short excerpt, and no other spec is."""

import pytest

import nsmgen
from nsmgen.check import reading
from nsmgen.check.reading import read_model
from nsmgen.syntax import excerpt, parse

HEAD = "size n = 2\ninput u, x[n]\nparam A[n, n]\noutput y\n"


def filled(unit, room=990_000):
    return unit * (room // len(unit.encode()))


def numbered(line, count):
    return "".join(line.format(k=k, j=k + 1) for k in range(count))


PAST_A_LIMIT = {
    "open brackets": lambda: "y = " + filled("("),
    "brackets": lambda: "y = " + "(" * 490_000 + "u" + ")" * 490_000,
    "brackets on lines": lambda: "y = " + "(\n" * 240_000 + "u" + "\n)" * 240_000,
    "braces": lambda: "y = " + "{2 " * 240_000 + "u" + "}" * 240_000,
    "lists": lambda: "const c = " + "[" * 490_000 + "1" + "]" * 490_000,
    "calls": lambda: "y = " + "tanh(" * 160_000 + "u" + ")" * 160_000,
    "fractions": lambda: "y = " + r"\frac{1}{" * 90_000 + "u" + "}" * 90_000,
    "signs": lambda: "y = " + filled("-") + "u",
    "spaced signs": lambda: "y = " + filled("- ") + "u",
    "powers": lambda: "y = " + filled("2^") + "2",
    "divisions": lambda: "y = " + filled("u / ") + "u",
    "sums": lambda: "y = " + filled("sum_i ") + "x_i",
    "ranged sums": lambda: "y = " + filled("sum_{i=1}^{n} ") + "x_i",
    "matrices": lambda: "output z[n]\nz = " + filled("A ") + "x",
    "a delay first": lambda: "y = u[t-100001]" + filled("+u"),
    "a delay last": lambda: "y = " + filled("u+") + "u[t-100001]",
    "a delay after factors": lambda: "y = " + filled("u*") + "u[t-100001]",
    "a delay after weights": lambda: "y = " + filled("W^{yx} x[t-1] + ") + "u[t-100001]",
    "a size after names": lambda: "y = u\nparam " + numbered("p{k}, ", 110_000) + "q[4294967296]",
    "a delay amid": lambda: "y = " + "2 u[t-1] - " * 40_000 + "u[t-n^20]" + "+ sin(u)" * 60_000,
    "brackets last": lambda: "y = " + filled("u+") + "(" * 101 + "u" + ")" * 101,
    "a delay after lines": lambda: numbered("hidden a{k}\na{k} = u\n", 35_000) + "y = u[t-100001]",
    "a size after a list": lambda: "const c = [" + filled("1,") + "1]\nsize m = 2^40\ny = u",
    "numbers after terms": lambda: "y = u" + filled("\n + u") + "\nparam p[n^16, n^16]",
    "substeps after blanks": lambda: "y' = u" + filled("\n") + "integrate rk4 step 1 substeps 101",
    "a delay after comments": lambda: filled("#\n") + "y = u[t-100001]",
    "axes": lambda: "y = u\nparam p[" + filled("1,") + "1]",
    "functions": lambda: "def f0(a) = a\n" + numbered("def f{j}(a) = f{k}(a) f{k}(a)\n", 24_000),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_little_is_parsed_of_a_megabyte_that_is_past_a_limit(name, monkeypatch):
    def parse_little(text):
        assert len("".join(text.split())) <= 2 * excerpt.BUDGET
        return parse(text)

    monkeypatch.setattr(reading, "parse", parse_little)
    with pytest.raises(nsmgen.SpecError, match="the limit") as caught:
        read_model(HEAD + PAST_A_LIMIT[name]())
    assert "1 MB" not in str(caught.value)


WITHIN_THE_LIMITS = {
    "nests side by side": "y = " + " + ".join(["(" * 100 + "u" + ")" * 100] * 6),
    "divisions side by side": "y = " + " - ".join(["u" + "/u" * 100] * 6),
    "powers side by side": "y = " + "u^2 " * 300,
    "a size that shrinks": "size m = 2^31 + 200" + " - 1" * 300 + "\ny = u",
    "a size on many lines": "size m = 2^31 + 200" + "\n - 1" * 300 + "\ny = u",
    "a delay that shrinks": "y = u[t - 100300" + " + 1" * 300 + "]",
    "a delay in an empty sum": "y = sum_{d=1}^{0} u[t-200000]" + " + u" * 300,
    "comments": "y = u # " + "(" * 2000 + "\n% " + "-" * 2000,
    "a product of matrices": "output z[n, n]\ny = u\nz = " + "A ⊙ " * 400 + "A",
    "many lines": numbered("hidden a{k}\na{k} = u[t-{k}]\n", 120) + "y = a119",
}


@pytest.mark.parametrize("budget", [300, 501])
@pytest.mark.parametrize("name", WITHIN_THE_LIMITS)
def test_an_excerpt_refuses_nothing_that_is_within_the_limits(name, budget, monkeypatch):
    monkeypatch.setattr(excerpt, "BUDGET", budget)
    text = HEAD + WITHIN_THE_LIMITS[name]
    assert excerpt.excerpt_of(text)
    assert read_model(text).source == text
