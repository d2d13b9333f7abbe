"""Seeded random networks: their specs, and their outputs and ranks found without the compiler."""

from dataclasses import dataclass

import numpy as np

PRIME = 33_554_393  # below 2^25, so that sums of products fit in 64 bits


@dataclass(frozen=True)
class Network:
    """Each signal is tanh of a bias and of a matrix times each (source, delay) that it reads."""

    widths: dict  # u comes first and the output last
    reads: dict

    @property
    def output(self):
        return list(self.widths)[-1]

    @property
    def deepest(self):
        return max(delay for each in self.reads.values() for _, delay in each)

    def spec(self, past=None):
        """`past` holds each signal's latest values, newest last."""
        lines = []
        for name, width in self.widths.items():
            role = {"u": "input", self.output: "output"}.get(name, "hidden")
            lines.append(f"{role} {name}[{width}]")
            for age, value in enumerate(reversed((past or {}).get(name, [])), 1):
                lines.append(f"init {name}[-{age}] = {[float(each) for each in value]}")
        for name, sources in self.reads.items():
            width = self.widths[name]
            terms = []
            for source, delay in sources:
                lines.append(f"param W{name}{source}d{delay}[{width}, {self.widths[source]}]")
                terms.append(f"W{name}{source}d{delay} {source}[t{f'-{delay}' if delay else ''}]")
            lines += [f"param b{name}[{width}]", f"{name}[t] = tanh({' + '.join(terms)} + b{name})"]
        return "\n".join(lines) + "\n"

    def parameters(self, draw):
        params = {f"b{name}": draw((self.widths[name],)) for name in self.reads}
        for name, sources in self.reads.items():
            for source, delay in sources:
                params[f"W{name}{source}d{delay}"] = draw((self.widths[name], self.widths[source]))
        return params

    def run(self, params, u, past):
        """Every signal's values, from those in `past` on."""
        values = {name: list(past[name]) for name in self.widths}
        for sample in u:
            now = len(values["u"])
            values["u"].append(sample)
            for name, sources in self.reads.items():
                terms = (params[f"W{name}{s}d{d}"] @ values[s][now - d] for s, d in sources)
                values[name].append(np.tanh(sum(terms) + params[f"b{name}"]))
        return values

    def stored(self):
        return sum(
            width
            * max((d for each in self.reads.values() for s, d in each if s == name), default=0)
            for name, width in self.widths.items()
        )

    def rank(self, seed=0):
        """The rank of the Jacobian of future outputs by all that came before, over several futures.

        Rank is a matter of structure, so a cubic stands in for tanh and the arithmetic is exact,
        modulo a prime. No threshold decides it.
        """
        random = np.random.default_rng(seed)

        def draw(shape):
            return random.integers(1, PRIME, shape)

        params, columns = self.parameters(draw), self.stored() + 1
        span = self.stored() + sum(d for each in self.reads.values() for _, d in each) + 2

        def advance(values, is_past):
            """A value is its first column; the others are its slopes in random directions."""
            values = {name: list(each) for name, each in values.items()}
            for _ in range(span):
                now, sample = len(values["u"]), draw((self.widths["u"], 1 + columns))
                sample[:, 1:] *= is_past
                values["u"].append(sample)
                for name, sources in self.reads.items():
                    a = sum(params[f"W{name}{s}d{d}"] @ values[s][now - d] for s, d in sources)
                    x = (a[:, :1] + params[f"b{name}"][:, None]) % PRIME
                    square = x * x % PRIME
                    slopes = (3 * square + 1) % PRIME * (a[:, 1:] % PRIME)
                    values[name].append(np.hstack([square * x + x, slopes]) % PRIME)
            return values

        start = {name: draw((self.deepest, w, 1 + columns)) for name, w in self.widths.items()}
        present = advance(start, is_past=True)
        futures = [advance(present, is_past=False)[self.output][-span:] for _ in range(4)]
        return modular_rank(np.concatenate(sum(futures, []))[:, 1:])

    def heaviest_cycles(self):
        """The greatest total delay of cycles that share no unit, by an optimal assignment."""
        from scipy.optimize import linear_sum_assignment

        units = [(name, i) for name in self.reaching_output() for i in range(self.widths[name])]
        delays = np.where(np.eye(len(units)), 0, -1e6)
        for row, (name, _) in enumerate(units):
            for column, (other, _) in enumerate(units):
                found = [delay for source, delay in self.reads[name] if source == other]
                delays[row, column] = max([delays[row, column], *found])
        return round(delays[linear_sum_assignment(delays, maximize=True)].sum())

    def reaching_output(self):
        found = [self.output]
        for name in found:
            found += {s for s, _ in self.reads[name] if s != "u" and s not in found}
        return found


def modular_rank(matrix):
    rank = 0
    for column in range(matrix.shape[1]):
        if len(rows := np.flatnonzero(matrix[:, column])):
            pivot = matrix[rows[0]] * pow(int(matrix[rows[0], column]), -1, PRIME) % PRIME
            matrix = (matrix - np.outer(matrix[:, column], pivot)) % PRIME
            rank += 1
    return rank


def random_network(seed, signals=None, widest=3, longest=4):
    random = np.random.default_rng(seed)
    names = [f"x{n + 1}" for n in range(signals or random.integers(2, 7))]
    widths = {name: int(random.integers(1, widest + 1)) for name in ["u", *names]}
    reads = {}
    for place, name in enumerate(names):
        earlier = ["u", *names[:place]]
        # The signal before is read, so that all of them reach the output.
        sources = [earlier[-1], *map(str, random.choice(list(widths), random.integers(0, 4)))]
        reads[name] = sorted(
            {(s, int(random.integers(s not in earlier, longest + 1))) for s in sources}
        )
    return Network(widths, reads)
