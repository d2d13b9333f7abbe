"""Time the canonical form, from a spec's text to the text of its form, in CPU seconds.

python benchmarks/canonical.py
"""

import re
import sys
import time
from pathlib import Path

from nsmgen.check.reading import read_model
from nsmgen.rewrite.canonical import canonical_form
from nsmgen.support.resources import SPECS

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from random_graphs import random_network  # noqa: E402


def timed(text, settings=None):
    start = time.process_time()
    form = canonical_form(read_model(text, settings=settings))
    return form, time.process_time() - start


def main():
    _, seconds = timed(random_network(0).spec())
    print(f"first call, with SciPy's import: {seconds:.2f} s\n")
    print(f"{'spec':26}{'width':>6}{'stored':>9}{'order':>9}{'seconds':>9}")
    for path in sorted(SPECS.glob("*.nsm")):
        text = path.read_text(encoding="utf-8")
        sizes = (size for size in read_model(text).sizes if not size.definition)
        widths = [size.name for size in sizes if re.fullmatch("n_[A-Z]", size.name)]
        for width in 4, 512:
            form, seconds = timed(text, dict.fromkeys(widths, width))
            print(f"{path.stem:26}{width:6}{form.stored:9}{form.order:9}{seconds:9.2f}")
    for seed in range(3):
        form, seconds = timed(random_network(seed, signals=300).spec())
        print(
            f"{f'300 signals, seed {seed}':26}{'1-3':>6}{form.stored:9}{form.order:9}{seconds:9.2f}"
        )


if __name__ == "__main__":
    main()
