"""Row-sparse addition against torch.sparse and against the dense add, on random rows and on embedding gradients."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import cycle, product
from typing import Any

import numpy as np
import torch

from nmt.data.corpus import Side
from nmt.data.prepare import prepare
from nmt.errors import CannotRunHere
from nmt.hardware.case import CPU, Case, Timing, time_calls
from nmt.hardware.config import BenchConfig
from nmt.hardware.operands import evenly_spaced, exact, random_matrix, relative_error, size_in_bytes
from nmt.hardware.row_sparse import RowSparse, add
from nmt.measure import phase

PERCENTS = (1, 0.5, 0.1, 0.05, 0.01, 0)
FULL = 100
ROTATED = 4  # operands taken in turn, so that a GPU's cache does not hold the larger ones from call to call
CHECKED_ROWS = 128

Operand = Callable[[], RowSparse]


@dataclass(frozen=True)
class Problem:
    name: str
    mode: str  # new_output, in_place_lhs or in_place_rhs
    lhs: Operand
    rhs: Operand
    rows_held: int  # at most, by all the operands together
    labels: dict[str, Any]


def cases(config: BenchConfig, device: torch.device) -> Iterator[Case]:
    phase.enter("loading data")
    corpus = prepare(config.data)
    rng = np.random.default_rng(config.seed)

    def case(problem: Problem, method: str, rows: int) -> Case:
        held = size_in_bytes((problem.rows_held + rows) * config.width, config.precision)
        labels = {"mode": problem.mode, "rows": rows, "width": config.width} | problem.labels
        measure = partial(_measure, problem, method, device)
        name = f"{rows}x{config.width}/{problem.name}"  # comparisons pair cases by name, so it holds the shape
        return Case(name, method, device, config.precision, measure, labels, held if device == CPU else 0)

    def some_rows(rows: int, percent: float) -> RowSparse:
        count = rows if percent == FULL else int(np.ceil(round(rows * percent / 100, 6)))
        ids = np.arange(rows) if count == rows else np.sort(rng.choice(rows, count, replace=False))
        values = random_matrix(count, config.width, config.precision, device)
        return RowSparse(torch.from_numpy(ids).to(device), values, rows)

    def random_problem(mode: str, lhs: float, rhs: float, rows: int, prefix: str = "") -> Problem:
        held = sum(rows if percent == FULL else int(ROTATED * rows * percent / 100) for percent in (lhs, rhs))
        operands = partial(some_rows, rows, lhs), partial(some_rows, rows, rhs)
        labels = {"lhs_percent": lhs, "rhs_percent": rhs}
        return Problem(f"{prefix}{mode}/{lhs}%+{rhs}%", mode, *operands, held, labels)

    def gradient(batch_size: int) -> RowSparse:
        tokens = _batch_tokens(corpus.target, rng.integers(len(corpus), size=batch_size)).to(device)
        table = random_matrix(vocabulary, config.width, config.precision, device)
        embedded = torch.nn.Embedding.from_pretrained(table, freeze=False, sparse=True)
        embedded(tokens).backward(random_matrix(len(tokens), config.width, config.precision, device))
        assert embedded.weight.grad is not None
        return RowSparse.from_sparse_coo(embedded.weight.grad)

    vocabulary = corpus.target.tokenizer.vocab_size
    published = [
        *(("new_output", lhs, rhs) for lhs, rhs in product(PERCENTS, PERCENTS)),
        *(("in_place_lhs", FULL, rhs) for rhs in (FULL, *PERCENTS)),
        *(("in_place_rhs", lhs, FULL) for lhs in (FULL, *PERCENTS)),
    ]
    # A dense add takes as long whichever rows are zero, so one of each mode serves every problem of its size.
    for mode in ("new_output", "in_place_lhs", "in_place_rhs"):
        yield case(random_problem(mode, FULL, FULL, config.rows), "dense", config.rows)
    for (mode, lhs, rhs), method in product(published, ("row_sparse", "torch_sparse")):
        yield case(random_problem(mode, lhs, rhs, config.rows), method, config.rows)
    for mode in ("new_output", "in_place_lhs"):
        yield case(random_problem(mode, FULL, FULL, vocabulary, "embedding/"), "dense", vocabulary)
        for batch_size in config.chosen_sizes:
            batch = partial(gradient, batch_size)
            table_or_batch = batch if mode == "new_output" else partial(some_rows, vocabulary, FULL)
            labels = {"corpus": corpus.name, "batch_size": batch_size}
            held = 2 * ROTATED * vocabulary + 2 * batch_size * corpus.target.longest
            name = f"embedding/{mode}/batch {batch_size} of {corpus.name}"
            problem = Problem(name, mode, table_or_batch, batch, held, labels)
            for method in ("row_sparse", "torch_sparse"):
                yield case(problem, method, vocabulary)


def _batch_tokens(side: Side, sentences: np.ndarray) -> torch.Tensor:
    ids = np.concatenate([side.ids[side.offsets[each] : side.offsets[each + 1]] for each in sentences])
    return torch.from_numpy(ids.astype(np.int64))


def _in_turn(operand: Operand) -> list[RowSparse]:
    first = operand()
    return [first] + [first if first.count == first.shape[0] else operand() for _ in range(ROTATED - 1)]


def _call(method: str, mode: str, lhs: RowSparse, rhs: RowSparse) -> Callable[[], Any]:
    """The addition, with its operands already in the form that the method takes."""
    if mode == "new_output":
        if method == "torch_sparse":
            a, b = lhs.to_sparse_coo(), rhs.to_sparse_coo()
            return lambda: (a + b).coalesce()
        return partial(add, lhs, rhs) if method == "row_sparse" else partial(torch.add, lhs.values, rhs.values)
    out, other = (lhs, rhs) if mode == "in_place_lhs" else (rhs, lhs)
    if method == "row_sparse":
        return partial(add, lhs, rhs, out)
    return partial(out.values.add_, other.to_sparse_coo() if method == "torch_sparse" else other.values)


def _measure(problem: Problem, method: str, device: torch.device, budget: float) -> Timing:
    """Each call returns with its row count known to the host, so every wait that it needs is counted."""
    pairs = list(zip(_in_turn(problem.lhs), _in_turn(problem.rhs), strict=True))
    calls = cycle([_call(method, problem.mode, lhs, rhs) for lhs, rhs in pairs])
    try:
        timing = time_calls(lambda: next(calls)(), sum_error(*pairs[0]), device, budget)
    except NotImplementedError as error:
        raise CannotRunHere(f"torch lacks this operation here: {str(error).splitlines()[0]}") from error
    timing.facts = {
        "lhs_rows": round(np.mean([lhs.count for lhs, _ in pairs])),
        "rhs_rows": round(np.mean([rhs.count for _, rhs in pairs])),
    }
    return timing


def sum_error(lhs: RowSparse, rhs: RowSparse) -> Callable[[RowSparse | torch.Tensor], float]:
    """Notes in fp64, before either side changes, what a spread of the sum's rows must be. Wrong ids count as 1."""
    lhs_ids, rhs_ids = lhs.ids.cpu().numpy(), rhs.ids.cpu().numpy()
    in_lhs, in_rhs = np.zeros((2, lhs.shape[0]), bool)
    in_lhs[lhs_ids] = in_rhs[rhs_ids] = True
    groups = lhs_ids, rhs_ids, np.flatnonzero(in_lhs & in_rhs)
    checked = np.unique(np.concatenate([ids[evenly_spaced(len(ids), CHECKED_ROWS)] for ids in groups]))
    expected = np.zeros((len(checked), lhs.shape[1]))
    for side, ids, held in ((lhs, lhs_ids, in_lhs[checked]), (rhs, rhs_ids, in_rhs[checked])):
        expected[held] += exact(side.values[np.searchsorted(ids, checked[held])])
    union = np.flatnonzero(in_lhs | in_rhs)

    def error(result: RowSparse | torch.Tensor) -> float:
        if isinstance(result, torch.Tensor):
            result = RowSparse.from_sparse_coo(result) if result.is_sparse else RowSparse.from_dense(result)
        if not np.array_equal(result.ids.cpu().numpy(), union):
            return 1.0
        return relative_error(exact(result.values[np.searchsorted(union, checked)]), expected)

    return error
