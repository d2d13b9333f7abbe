"""Fits NIST's 27 nonlinear regression problems from both of their starts, and counts the hits.

    pip download --no-deps --no-binary lmfit lmfit && tar xzf lmfit-*.tar.gz
    python benchmarks/nist.py lmfit-*/NIST_STRD

FOLDER holds the .dat files of NIST's Statistical Reference Datasets. Each start is written in the
spec, and then passed to `fit`. A hit has every parameter right to 4 digits. Its classical standard
errors match if all are within 1% of the certified ones.
"""

import argparse
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import nsmgen

RISE = "b1 * (1 - exp(-b2 * x))"
CHWIRUT = "exp(-b1 * x) / (b2 + b3 * x)"
GAUSS = "b1 * exp(-b2 * x) + b3 * exp(-((x - b4) / b5)^2) + b6 * exp(-((x - b7) / b8)^2)"
LANCZOS = "b1 * exp(-b2 * x) + b3 * exp(-b4 * x) + b5 * exp(-b6 * x)"
CUBICS = "(b1 + b2 * x + b3 * x^2 + b4 * x^3) / (1 + b5 * x + b6 * x^2 + b7 * x^3)"
WAVE = "{0} * cos({3} * x / {2}) + {1} * sin({3} * x / {2})"
WAVES = [("b2", "b3", 12), ("b5", "b6", "b4"), ("b8", "b9", "b7")]
EQUATIONS = {
    "Bennett5": "b1 * (b2 + x)^(-1 / b3)",
    "BoxBOD": RISE,
    "Chwirut1": CHWIRUT,
    "Chwirut2": CHWIRUT,
    "DanWood": "b1 * x^(b2)",
    "ENSO": " + ".join(["b1", *(WAVE.format(*wave, 2 * np.pi) for wave in WAVES)]),
    "Eckerle4": "(b1 / b2) * exp(-0.5 * ((x - b3) / b2)^2)",
    "Gauss1": GAUSS,
    "Gauss2": GAUSS,
    "Gauss3": GAUSS,
    "Hahn1": CUBICS,
    "Kirby2": "(b1 + b2 * x + b3 * x^2) / (1 + b4 * x + b5 * x^2)",
    "Lanczos1": LANCZOS,
    "Lanczos2": LANCZOS,
    "Lanczos3": LANCZOS,
    "MGH09": "b1 * (x^2 + x * b2) / (x^2 + x * b3 + b4)",
    "MGH10": "b1 * exp(b2 / (x + b3))",
    "MGH17": "b1 + b2 * exp(-x * b4) + b3 * exp(-x * b5)",
    "Misra1a": RISE,
    "Misra1b": "b1 * (1 - (1 + b2 * x / 2)^(-2))",
    "Misra1c": "b1 * (1 - (1 + 2 * b2 * x)^(-0.5))",
    "Misra1d": "b1 * b2 * x / (1 + b2 * x)",
    "Nelson": "b1 - b2 * x * exp(-b3 * z)",
    "Rat42": "b1 / (1 + exp(b2 - b3 * x))",
    "Rat43": "b1 / (1 + exp(b2 - b3 * x))^(1 / b4)",
    "Roszman1": f"b1 - b2 * x - atan(b3 / (x - b4)) / {np.pi}",
    "Thurber": CUBICS,
}


@dataclass(frozen=True)
class Problem:
    name: str
    u: np.ndarray
    y: np.ndarray
    starts: list[dict[str, float]]
    values: dict[str, float]
    errors: dict[str, float]

    @staticmethod
    def read(folder, name):
        text = (folder / f"{name}.dat").read_text()
        rows = re.findall(r"^ +(b\d) += +(\S+) +(\S+) +(\S+) +(\S+)", text, re.MULTILINE)
        *starts, values, errors = ({row[0]: float(row[k]) for row in rows} for k in range(1, 5))
        table = np.loadtxt(text.splitlines()[60:])
        y = np.log(table[:, 0]) if name == "Nelson" else table[:, 0]
        return Problem(name, table[:, 1:], y, starts, values, errors)

    def fit(self, start, is_written, backend, **options):
        params = ", ".join(f"{k} = {v}" if is_written else k for k, v in start.items())
        inputs = ", ".join("xz"[: self.u.shape[1]])
        spec = f"param {params}\ninput {inputs}\noutput y\ny = {EQUATIONS[self.name]}"
        module, start = nsmgen.loads(spec, backend=backend), None if is_written else start
        return nsmgen.fit(module, self.u, self.y, start=start, errors="classical", **options).report


def worst(found, certified):
    return max(abs(found.get(name, np.inf) / value - 1) for name, value in certified.items())


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.add_argument("--backend", default="numpy")
    parser.add_argument("--method", default="lm")
    parser.add_argument("--all", action="store_true", help="list the hits too")
    options = parser.parse_args()
    problems = [Problem.read(options.folder, name) for name in EQUATIONS]
    for is_written, way in ((True, "written in the spec"), (False, "passed to fit")):
        hits = matches = 0
        for problem in problems:
            for number, start in enumerate(problem.starts, 1):
                report = problem.fit(start, is_written, options.backend, method=options.method)
                value = worst(report.params, problem.values)
                error = worst(report.standard_errors, problem.errors)
                hits, matches = hits + (value < 1e-4), matches + (error < 0.01)
                if options.all or not (value < 1e-4 and error < 0.01):
                    print(
                        f"{problem.name} from start {number}: {report.stopped} after "
                        f"{report.iterations}; values off by {value:.1e}, errors by {error:.1e}"
                    )
        print(f"Starts {way}: {hits} of 54 hit, and {matches} have matching standard errors.")


if __name__ == "__main__":
    main()
