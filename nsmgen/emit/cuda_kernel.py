"""From a plan to the lines of a kernel that runs whole sequences. The template frames them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from math import prod

from nsmgen.derive.program import Array, Element, Scalar, elements
from nsmgen.emit.c_scalar import c_comment, c_scalar
from nsmgen.emit.cuda_passes import WARP, Port
from nsmgen.emit.cuda_ranges import flat, point_number, volume
from nsmgen.emit.cuda_schedule import (
    MOST_ROUNDS,
    Part,
    Phases,
    Plan,
    Repeat,
    Resident,
    Spread,
    Task,
    extent,
    is_seed,
    padded,
    slots,
    tasks,
)
from nsmgen.emit.cuda_text import (
    Context,
    Lines,
    braces,
    bracketed,
    loop,
    only_if,
    plain_products,
)
from nsmgen.emit.cuda_threads import Threads, along, slot
from nsmgen.whole import Whole


@dataclass(frozen=True)
class Kernel:
    schedule: str
    members: int  # threads for each seat
    seats: int
    blocks: int  # that should fit on a multiprocessor
    backwards: bool
    scratch: int  # numbers of global memory for each block
    streams: list[tuple[str, int, int]]  # pointers, their rows, and how much of each a step reads
    entry: Lines
    first_loads: Lines
    step: Lines
    exit: Lines

    @property
    def threads(self) -> int:
        return self.members * self.seats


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
        joint = (task for task in tasks(plan.step) if task.joint)
        self.sums = {id(task): f"sum{number}" for number, task in enumerate(joint)}
        self.equation: int | None = None
        # A load that can reuse the register of the one before it is not waited for until its use.
        self.fetches_last = len(plan.step) > 1
        self.threads = Threads(plan)

    def kernel(self) -> Kernel:
        plan, scratch = self.plan, 0
        lasting: Lines = []
        fresh: Lines = []
        shifts: Lines = []
        for array, home in plan.homes.items():
            name = self.context.name(array)
            if home == "shared":
                shape = (
                    f"[{plan.seats}][{padded(array)}]"
                    if self.threads.live
                    else f"[{extent(array)}]"
                )
                lasting.append(f"__shared__ __align__(16) real {name}{shape};")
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
                shifts += only_if(self.threads.live, [f"{turn}({name});"]) * bool(array.depth)
        for resident, name in self.residents.items():
            lasting += self._hold(resident, name)
        for task, name in self.early.items():
            count = volume(task.spread.axes) if self.alone else 1
            lasting.append(f"real {name}[{count}] = {{}};")

        step = fresh + self._phases(plan.step)
        reads = (e for task in tasks(plan.step) for p in task.parts for e in elements(p.body))
        ports = [read.array for read in reads if isinstance(read.array, Port)]
        return Kernel(
            schedule=plan.schedule,
            members=plan.members,
            seats=plan.seats,
            blocks=2 if plan.is_tight else 1,
            backwards=plan.backwards,
            scratch=scratch,
            streams=_streams(ports),
            entry=lasting + self._phases(plan.entry),
            first_loads=self._fetches(list(self.early)),
            step=shifts + step if plan.backwards else step + shifts,
            exit=self._phases(plan.exit, closed=False),
        )

    def _phases(self, phases: Phases, closed: bool = True) -> Lines:
        lines: Lines = []
        for phase in phases:
            # Joint sums depend on nothing in their own phase. Together, their latencies overlap.
            here = [item for item in phase if isinstance(item, Task)]
            lines += self._joint([t for t in here if t.joint and t.spread.rounds <= MOST_ROUNDS])
            for spread, items in groupby(
                phase, lambda item: isinstance(item, Task) and item.spread
            ):
                lines += self._items(spread or None, list(items))
            lines += self._fetches(here) if self.fetches_last else []
            lines += [] if self.alone else ["__syncthreads();"]
        return lines if closed or self.alone else lines[:-1]

    def _items(self, spread: Spread | None, items: Sequence[Task | Repeat]) -> Lines:
        if spread and spread.rounds == 1 and not self.alone:
            # Optional stores come last, so that no branch parts the computations from each other.
            own: Lines = []
            ordered = sorted((task for task in items if isinstance(task, Task)), key=_condition)
            for condition, alike in groupby(ordered, _condition):
                own += only_if(condition, [line for task in alike for line in self._finish(task)])
            return self.threads.owned(spread, own)
        lines: Lines = []
        for item in items:
            if isinstance(item, Repeat):
                lines += self._repeat(item)
            else:
                lines += self._heading(item) + only_if(_condition(item), self._rounds(item))
        return lines

    def _repeat(self, repeat: Repeat) -> Lines:
        axis, body = repeat.axis, self._phases(repeat.phases)
        index, last = axis.index, axis.first + axis.count - 1
        head = f"for (int {index} = {axis.first}; {index} <= {last}; ++{index})"
        if repeat.backwards:
            head = f"for (int {index} = {last}; {index} >= {axis.first}; --{index})"
        pragma = "#pragma unroll" if self.alone else "#pragma unroll 1"
        return [pragma, *braces(head, only_if(axis.guards, body))]

    def _rounds(self, task: Task) -> Lines:
        """Every thread makes every round, because a shuffle needs its whole warp."""
        body = self.threads.owned(task.spread, self._finish(task))
        if task.spread.rounds <= MOST_ROUNDS:
            return self.threads.unrolled(task.spread, body)
        return self.threads.each_round(
            task.spread, self._joint([task] if task.joint else []) + body, "1"
        )

    def _heading(self, task: Task) -> Lines:
        equation = task.statement.equation
        if equation is None or equation == self.equation:
            return []
        self.equation = equation
        return [c_comment(self.context.headings[equation])]

    def _joint(self, joint: Sequence[Task]) -> Lines:
        """The sums that several threads share. All of a point's lanes end up with the total."""
        starts, pooled, ends = [], [], []
        for task in joint:
            name, spread, greatest = self._sum(task), task.spread, task.statement.mode == "max"
            start = "-NSM_INF" if greatest else "0"
            if spread.unrolled:
                start = f"{{{', '.join([start] * spread.rounds)}}}"
            starts.append(f"real {name.replace('round', '')} = {start};")
            own = self._careful(task, task.joint, name)
            if task.pooled:
                share = self.threads.at_point(spread, self._quick(task, task.joint, "share"), [])
                gather = f"{name} += nsm_from_seat<{WARP // self.plan.seats}>(share, apart);"
                pooled += self._heading(task)
                pooled += self.threads.unrolled(
                    spread, braces("", ["real share = 0;", *share, gather])
                )
            else:
                ends += self._heading(task)
                own = self._quick(task, task.joint, name) + own
            own = self.threads.at_point(spread, own, self.threads.live) if own else []
            if task.lanes > 1:
                own += [f"{name} = nsm_warp_{'max' if greatest else 'sum'}<{task.lanes}>({name});"]
            ends += self.threads.unrolled(spread, own) if own else []
        if pooled:
            other = "const int other = seat ^ apart;"
            pooled = loop(
                "apart", 0, self.plan.seats, [other, *pooled], "2" if self.plan.is_tight else ""
            )
        return starts + pooled + ends

    def _sum(self, task: Task) -> str:
        return self.sums[id(task)] + "[round]" * task.spread.unrolled

    def _finish(self, task: Task) -> Lines:
        """What a point's own thread does."""
        statement, lines = task.statement, self._heading(task)
        target, sign = self._element(statement.target), statement.mode.replace("max", "=")
        if task in self.early:
            return [f"{target} {sign} {self._early(task)};"] + [self._fetch(task)] * (
                not self.fetches_last
            )
        shared = [self._sum(task)] if task.joint else []
        own = [part for part in task.parts if part.walks and not part.joint]
        plain = [self._scalar(p.body, task, p) for p in task.parts if not p.walks]
        plain = [
            f"({text})" if number and " " in text else text for number, text in enumerate(plain)
        ]
        result = [f"{target} {sign} {' + '.join(shared + ['total'] * bool(own) + plain)};"]
        if own:
            start = f"real total = {'-NSM_INF' if statement.mode == 'max' else 0};"
            unseeded = [part for part in own if not part.seed]
            sums = self._quick(task, unseeded, "total") + self._careful(task, unseeded, "total")
            seeded = [line for part in own if part.seed for line in self._seeded(task, part)]
            result = braces("", [start, *sums, *seeded, *result])
        return lines + result

    def _quick(self, task: Task, parts: Sequence[Part], total: str) -> Lines:
        """Adds up the parts with plain products. A pooled part is added up for the `other` seat."""
        lines = []
        for part in parts:
            body = part.body if self.alone else plain_products(part.body)
            text = self._scalar(body, task, part, "other" if task.pooled else "seat")
            held = any(
                Resident(e, task.spread, part.walks) in self.residents for e in elements(body)
            )
            unroll = "" if held or self.alone else "4"
            lines += along(part.walks, [_adding(task, total, text)], unroll)
        return lines

    def _careful(self, task: Task, parts: Sequence[Part], total: str) -> Lines:
        """If plain products gave NaN, adds up again by the rule that 0 times anything is 0."""
        if self.alone or all(plain_products(part.body) == part.body for part in parts):
            return []
        lines = []
        for part in parts:
            line = _adding(task, total, self._scalar(part.body, task, None))
            lines += along(part.walks, [line], "1", "helper")
        if task.pooled:
            lines = loop("helper", 0, self.plan.seats, lines, "1")
        return braces(f"if (nsm_isnan({total}))", [f"{total} = 0;", *lines])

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
        body = solved + along(tuple(unsolved.values()), line, "1")
        return braces(f"if (place >= {start} && place < {start + array.size})", body)

    def _hold(self, resident: Resident, name: str) -> Lines:
        line = f"{name}[{slot(resident)}] = {self.context.in_memory(resident.element)};"
        body, spread = along(resident.walks, [line], ""), resident.spread
        fill = self.threads.unrolled(spread, self.threads.at_point(spread, body, []))
        return [f"real {name}[{resident.count}] = {{}};", *fill]

    def _early(self, task: Task) -> str:
        return f"{self.early[task]}[{point_number(task.spread.axes) if self.alone else 0}]"

    def _fetches(self, among: Sequence[Task]) -> Lines:
        lines = []
        early = (task for task in among if task in self.early)
        for spread, alike in groupby(early, lambda task: task.spread):
            lines += self.threads.owned(spread, list(map(self._fetch, alike)))
        return lines

    def _fetch(self, task: Task) -> str:
        (read,) = elements(task.parts[0].body)
        return f"{self._early(task)} = {self.context.in_memory(read, 'soon')};"

    def _scalar(self, body: Scalar, task: Task, part: Part | None, seat: str = "seat") -> str:
        """Without a part, weights are read from memory."""

        def element(read: Element) -> str:
            if part and (resident := Resident(read, task.spread, part.walks)) in self.residents:
                return f"{self.residents[resident]}[{slot(resident)}]"
            return self._element(read, seat)

        return c_scalar(body, element, self.context.dtype)

    def _element(self, element: Element, seat: str = "seat") -> str:
        array = element.array
        if is_seed(array):
            return f"real(place == {self.context.place(element)})"
        if array not in self.plan.homes:
            return self.context.in_memory(element)
        name = self.context.name(array)
        if self.plan.homes[array] == "register":
            name += f"[{element.delay}]" * bool(array.depth)
            return name + f"[{flat(element)}]" * (self.alone and bool(array.shape))
        return name + f"[{seat}]" * bool(self.threads.live) + f"[{_in_ring(array, element)}]"


def _weight_name(resident: Resident) -> str:
    return resident.element.array.name


def _streams(ports: Sequence[Port]) -> list[tuple[str, int, int]]:
    last = {port.pointer: port for port in sorted(ports, key=lambda port: port.offset)}
    strides = {pointer: int(port.stride or 1) for pointer, port in last.items()}
    return [
        (pointer, port.row * strides[pointer], (port.offset + port.size) * strides[pointer])
        for pointer, port in last.items()
    ]


def _condition(task: Task) -> list[str]:
    port = task.statement.target.array
    return [port.when] if isinstance(port, Port) and port.when else []


def _is_load(task: Task) -> bool:
    """Whether it only takes a row from memory. Those are fetched a step before they are needed."""
    body, once = task.parts[0].body, task.spread.rounds == 1 and not task.loops
    simple = len(task.parts) == 1 and not task.parts[0].walks
    return once and simple and isinstance(body, Element) and isinstance(body.array, Port)


def _in_ring(array: Array, element: Element) -> str:
    if not array.depth:
        return str(flat(element))
    turn = f"{bracketed(Whole.of('t') - element.delay)} & {slots(array) - 1}"
    return f"({turn}) * {array.size} + {flat(element)}" if array.shape else turn


def _adding(task: Task, total: str, text: str) -> str:
    if task.statement.mode == "max":
        return f"{total} = nsm_max({total}, {text});"
    return f"{total} += {text};"
