"""From a plan to the lines of a kernel that runs whole sequences. The template frames them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from math import prod

from nsmgen.backends.cfamily.scalar import c_comment, c_scalar
from nsmgen.backends.cuda.passes import Port
from nsmgen.backends.cuda.plan import (
    Part,
    Phases,
    Plan,
    Repeat,
    Resident,
    Spread,
    Task,
    Walk,
    extent,
    is_seed,
    slots,
    tasks,
)
from nsmgen.backends.cuda.ranges import by_rows, flat, guards, point_number, volume
from nsmgen.backends.cuda.text import (
    Context,
    Lines,
    braces,
    bracketed,
    coordinates,
    loop,
    only_if,
    plain_products,
)
from nsmgen.model.whole import Whole
from nsmgen.program.nodes import Array, Element, Scalar, elements


@dataclass(frozen=True)
class Kernel:
    schedule: str
    threads: int
    backwards: bool
    scratch: int  # numbers of global memory for each block
    streams: list[tuple[str, int]]  # the pointers read in every step, each with its row's length
    entry: Lines
    first_loads: Lines
    step: Lines
    exit: Lines


def write_kernel(plan: Plan, context: Context) -> Kernel:
    return _Writer(plan, context).kernel()


class _Writer:
    def __init__(self, plan: Plan, context: Context) -> None:
        self.plan, self.context, self.alone = plan, context, plan.schedule == "thread"
        self.residents = {
            each: context.names.claim((name, number), f"{name}_{number + 1}" if number else name)
            for name, alike in groupby(sorted(plan.residents, key=_weight_name), _weight_name)
            for number, each in enumerate(alike)
        }
        loads = (task for task in tasks(plan.step) if _is_load(task))
        self.early = {task: f"next{number}" for number, task in enumerate(loads)}
        joint = (task for task in tasks(plan.step) if task.lanes > 1)
        self.sums = {id(task): f"sum{number}" for number, task in enumerate(joint)}
        self.equation: int | None = None

    def kernel(self) -> Kernel:
        plan, scratch = self.plan, 0
        lasting: Lines = []
        fresh: Lines = []
        shifts: Lines = []
        for array, home in plan.homes.items():
            name = self.context.name(array)
            if home == "shared":
                lasting.append(f"__shared__ __align__(16) real {name}[{extent(array)}];")
            elif home == "scratch":
                lasting.append(f"real* const {name} = scratch + {scratch}LL;")
                scratch += extent(array)
            else:
                shape = f"[{array.depth + 1}]" * bool(array.depth)
                shape += f"[{array.size}]" * (self.alone and bool(array.shape))
                if array.depth or not array.varies:
                    lasting.append(f"real {name}{shape} = {{}};")
                else:
                    fresh.append(f"real {name}{shape};")
                turn = "nsm_younger" if plan.backwards else "nsm_older"
                shifts += [f"{turn}({name});"] * bool(array.depth)
        for resident, name in self.residents.items():
            lasting += self._hold(resident, name)
        first_loads = []
        for task, name in self.early.items():
            count = volume(task.spread.axes) if self.alone else 1
            lasting.append(f"real {name}[{count}] = {{}};")
            first_loads += self._owned(task.spread, [self._fetch(task)])

        step = fresh + self._phases(plan.step)
        reads = (e for task in tasks(plan.step) for p in task.parts for e in elements(p.body))
        ports = [read.array for read in reads if isinstance(read.array, Port)]
        return Kernel(
            schedule=plan.schedule,
            threads=plan.threads,
            backwards=plan.backwards,
            scratch=scratch,
            streams=list(
                {port.pointer: port.row * int(port.stride or 1) for port in ports}.items()
            ),
            entry=lasting + self._phases(plan.entry),
            first_loads=first_loads,
            step=shifts + step if plan.backwards else step + shifts,
            exit=self._phases(plan.exit, closed=False),
        )

    def _phases(self, phases: Phases, closed: bool = True) -> Lines:
        lines: Lines = []
        for phase in phases:
            # Joint sums depend on nothing in their own phase. Together, their latencies overlap.
            for item in phase:
                if isinstance(item, Task) and item.lanes > 1 and item.spread.rounds == 1:
                    lines += self._heading(item) + self._joint(item, "member")
            for spread, items in groupby(
                phase, lambda item: isinstance(item, Task) and item.spread
            ):
                lines += self._items(spread or None, list(items))
            lines += [] if self.alone else ["__syncthreads();"]
        return lines if closed or self.alone else lines[:-1]

    def _items(self, spread: Spread | None, items: Sequence[Task | Repeat]) -> Lines:
        if spread and spread.rounds == 1 and not self.alone:
            own = [line for task in items if isinstance(task, Task) for line in self._finish(task)]
            return self._owned(spread, own)
        lines: Lines = []
        for item in items:
            if isinstance(item, Repeat):
                lines += self._repeat(item)
            elif self.alone:
                lines += self._heading(item) + self._owned(item.spread, self._finish(item))
            else:
                lines += self._heading(item) + self._rounds(item)
        return lines

    def _repeat(self, repeat: Repeat) -> Lines:
        axis, body = repeat.axis, self._phases(repeat.phases)
        index, last = axis.index, axis.first + axis.count - 1
        head = f"for (int {index} = {axis.first}; {index} <= {last}; ++{index})"
        if repeat.backwards:
            head = f"for (int {index} = {last}; {index} >= {axis.first}; --{index})"
        if repeat.until:
            body.append(f"if ({self._element(repeat.until)} > 0) break;")
        pragma = "#pragma unroll" if self.alone and not repeat.until else "#pragma unroll 1"
        return [pragma, *braces(head, only_if(axis.guards, body))]

    def _rounds(self, task: Task) -> Lines:
        """Every thread makes every round, because a shuffle needs its whole warp."""
        spread, threads = task.spread, self.plan.threads
        body = self._joint(task, "turn") if task.lanes > 1 else []
        body += self._owned(spread, self._finish(task), "turn")
        head = f"for (unsigned turn = member; turn < {spread.rounds * threads}; turn += {threads})"
        return ["#pragma unroll 1", *braces(head, body)]

    def _owned(self, spread: Spread, lines: Lines, member: str = "member") -> Lines:
        """The lines, for each point of the spread, in the thread that the point belongs to."""
        if self.alone:
            lines = only_if(guards(spread.axes), lines)
            for axis in reversed(spread.axes):
                lines = loop(axis.index, axis.first, axis.count, lines, "")
            return lines
        if volume(spread.axes) == 1:
            return self._at_point(spread, lines, member, [f"{member} == 0"])
        leads = [f"{member} % {spread.spacing} == 0"] * (spread.spacing > 1)
        return self._at_point(spread, lines, member, leads + self._within(spread, member))

    def _within(self, spread: Spread, member: str) -> list[str]:
        busy = volume(spread.axes) * spread.spacing
        return [f"{member} < {busy}"] * (busy < spread.rounds * self.plan.threads)

    def _at_point(self, spread: Spread, lines: Lines, member: str, conditions: list[str]) -> Lines:
        number = f"{member} / {spread.spacing}" if spread.spacing > 1 else member
        body = coordinates(number, spread.axes) + only_if(guards(spread.axes), lines)
        return braces(f"if ({' && '.join(conditions)})" if conditions else "", body)

    def _heading(self, task: Task) -> Lines:
        equation = task.statement.equation
        if equation is None or equation == self.equation:
            return []
        self.equation = equation
        return [c_comment(self.context.headings[equation])]

    def _joint(self, task: Task, member: str) -> Lines:
        """The sums that a point's lanes share. All of them end up with the total."""
        name, greatest = self.sums[id(task)], task.statement.mode == "max"
        body = self._add(task, [part for part in task.parts if part.joint], name)
        return [
            f"real {name} = {'-NSM_INF' if greatest else 0};",
            *self._at_point(task.spread, body, member, self._within(task.spread, member)),
            f"{name} = nsm_warp_{'max' if greatest else 'sum'}<{task.lanes}>({name});",
        ]

    def _finish(self, task: Task) -> Lines:
        """What a point's own thread does."""
        statement, lines = task.statement, self._heading(task)
        target, sign = self._element(statement.target), statement.mode.replace("max", "=")
        if task in self.early:
            return [f"{target} {sign} {self._early(task)};", self._fetch(task)]
        shared = [self.sums[id(task)]] if task.lanes > 1 else []
        own = [part for part in task.parts if part.walks and not part.joint]
        plain = [self._scalar(p.body, task, p) for p in task.parts if not p.walks]
        plain = [
            f"({text})" if number and " " in text else text for number, text in enumerate(plain)
        ]
        result = [f"{target} {sign} {' + '.join(shared + ['total'] * bool(own) + plain)};"]
        if own:
            start = f"real total = {'-NSM_INF' if statement.mode == 'max' else 0};"
            sums = self._add(task, [part for part in own if not part.seed], "total")
            seeded = [line for part in own if part.seed for line in self._seeded(task, part)]
            result = braces("", [start, *sums, *seeded, *result])
        port = statement.target.array
        return lines + only_if([port.when] if isinstance(port, Port) and port.when else [], result)

    def _add(self, task: Task, parts: Sequence[Part], total: str) -> Lines:
        """Adds up the parts with plain products, and again with care if that gave NaN."""

        def add(part: Part, body: Scalar, again: bool = False) -> Lines:
            text = self._scalar(body, task, None if again else part)
            line = f"{total} += {text};"
            if task.statement.mode == "max":
                line = f"{total} = nsm_max({total}, {text});"
            held = any(
                Resident(e, task.spread, part.walks) in self.residents for e in elements(body)
            )
            unroll = "1" if again else "" if held or self.alone else "4"
            return _walk(part.walks, [line], unroll)

        if self.alone or all(plain_products(part.body) == part.body for part in parts):
            return [line for part in parts for line in add(part, part.body)]
        quick = [line for part in parts for line in add(part, plain_products(part.body))]
        careful = [line for part in parts for line in add(part, part.body, again=True)]
        return quick + braces(f"if (nsm_isnan({total}))", [f"{total} = 0;", *careful])

    def _seeded(self, task: Task, part: Part) -> Lines:
        """A sum over a parameter's tangent, of which this column makes only one product count."""
        assert part.seed
        array, unsolved = part.seed.array, {walk.axis.index: walk for walk in part.walks}
        start = self.context.parameters[array.name]
        solved, inside = [], []
        for depth, subscript in enumerate(part.seed.subscripts):
            for index in subscript.names & set(unsolved):
                axis, stride = unsolved.pop(index).axis, prod(array.shape[depth + 1 :])
                value = f"(place - {start}) / {stride} % {array.shape[depth]}"
                shift = subscript - Whole.of(index)
                solved.append(f"const int {index} = {value}{f' - ({shift})' * bool(shift.terms)};")
                inside += [f"{index} >= {axis.first}", f"{index} < {axis.first + axis.count}"]
                inside += axis.guards
        line = only_if(inside, [f"total += {self._scalar(part.body, task, None)};"])
        body = solved + _walk(tuple(unsolved.values()), line, "1")
        return braces(f"if (place >= {start} && place < {start + array.size})", body)

    def _hold(self, resident: Resident, name: str) -> Lines:
        line = f"{name}[{_slot(resident.walks)}] = {self.context.in_memory(resident.element)};"
        body, spread = _walk(resident.walks, [line], ""), resident.spread
        fill = self._at_point(spread, body, "member", self._within(spread, "member"))
        return [f"real {name}[{resident.count}] = {{}};", *fill]

    def _early(self, task: Task) -> str:
        return f"{self.early[task]}[{point_number(task.spread.axes) if self.alone else 0}]"

    def _fetch(self, task: Task) -> str:
        (read,) = elements(task.parts[0].body)
        return f"{self._early(task)} = {self.context.in_memory(read, 'soon')};"

    def _scalar(self, body: Scalar, task: Task, part: Part | None) -> str:
        """Without a part, weights are read from memory."""

        def element(read: Element) -> str:
            if part and (name := self.residents.get(Resident(read, task.spread, part.walks))):
                return f"{name}[{_slot(part.walks)}]"
            return self._element(read)

        return c_scalar(body, element, self.context.dtype)

    def _element(self, element: Element) -> str:
        array = element.array
        if is_seed(array):
            return f"real(place == {self.context.place(element)})"
        if array not in self.plan.homes:
            return self.context.in_memory(element)
        name = self.context.name(array)
        if self.plan.homes[array] == "register":
            name += f"[{element.delay}]" * bool(array.depth)
            return name + f"[{flat(element)}]" * (self.alone and bool(array.shape))
        return f"{name}[{_in_ring(array, element)}]"


def _weight_name(resident: Resident) -> str:
    return resident.element.array.name


def _is_load(task: Task) -> bool:
    """Whether it only takes a row from memory. Those are fetched a step before they are needed."""
    body, once = task.parts[0].body, task.spread.rounds == 1 and not task.loops
    simple = len(task.parts) == 1 and not task.parts[0].walks
    return once and simple and isinstance(body, Element) and isinstance(body.array, Port)


def _in_ring(array: Array, element: Element) -> str:
    if not array.depth:
        return str(flat(element))
    slot = f"{bracketed(Whole.of('t') - element.delay)} & {slots(array) - 1}"
    return f"({slot}) * {array.size} + {flat(element)}" if array.shape else slot


def _counter(walk: Walk) -> str:
    return walk.axis.index * (2 if walk.lanes > 1 else 1)


def _slot(walks: Sequence[Walk]) -> Whole:
    trips = [Whole.of(_counter(walk)) - walk.axis.first * (walk.lanes == 1) for walk in walks]
    return by_rows(trips, [walk.trips for walk in walks])


def _walk(walks: Sequence[Walk], lines: Lines, unroll: str) -> Lines:
    for walk in reversed(walks):
        axis, lanes, run, counter = walk.axis, walk.lanes, walk.run, _counter(walk)
        if lanes == 1:
            lines = loop(axis.index, axis.first, axis.count, only_if(axis.guards, lines), unroll)
            continue
        value = f"{counter} * {lanes} + member % {lanes}"
        if run > 1:
            value = f"({counter} / {run} * {lanes} + member % {lanes}) * {run} + {counter} % {run}"
        index = f"const int {axis.index} = {value}{f' + {axis.first}' * bool(axis.first)};"
        inside = [f"{axis.index} < {axis.first + axis.count}"] * bool(axis.count % lanes)
        body = [index, *only_if([*inside, *axis.guards], lines)]
        lines = loop(counter, 0, walk.trips, body, unroll)
    return lines
