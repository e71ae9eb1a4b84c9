import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nmt.hardware import row_sparse, row_sparse_plain
from nmt.hardware.row_sparse import RowSparse, add, subtract

ROWS = 12
EVERY = set(range(ROWS))
OPERATIONS = [(add, torch.add), (subtract, torch.sub)]
row_sets = st.sets(st.integers(0, ROWS - 1))
quickly = settings(max_examples=20, derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module", params=["plain", "interpreted", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param != "plain":  # these matrices are small, but it is our kernel that is tested
            patch.setattr(row_sparse, "SMALL_BYTES", 0)
        if request.param == "interpreted":
            if torch.cuda.is_available():
                pytest.skip("the kernels run compiled here")
            kernels = pytest.importorskip("nmt.hardware.row_sparse_kernels")
            patch.setattr(row_sparse, "_backend", lambda on_gpu: kernels)
        yield "cuda" if request.param == "cuda" else "cpu"


def matrix(ids, device="cpu", rows=ROWS, width=5, dtype=torch.float32):
    """A RowSparse, and the same matrix built densely without it."""
    ids = sorted(ids)
    dense = torch.zeros(rows, width, dtype=dtype, device=device)
    dense[ids] = torch.randn(len(ids), width, device=device).to(dtype)
    return RowSparse(torch.tensor(ids, dtype=torch.int64, device=device), dense[ids], rows), dense


@pytest.mark.parametrize(("ours", "dense"), OPERATIONS)
@quickly
@given(row_sets, row_sets)
@example(set(), set())
@example(set(), {3})
@example({3}, set())
@example(EVERY, EVERY)
@example(EVERY, {0, ROWS - 1})
@example({0}, EVERY)
@example({0, 2, 4}, {1, 3, 5})
@example({7, 8}, {0, 1})
@example({1, 5, 9}, {1, 5, 9})
def test_a_new_output_equals_the_dense_result(device, ours, dense, lhs_ids, rhs_ids):
    (lhs, a), (rhs, b) = matrix(lhs_ids, device), matrix(rhs_ids, device)
    result = ours(lhs, rhs)
    assert result.ids.tolist() == sorted(lhs_ids | rhs_ids)
    assert torch.equal(result.to_dense(), dense(a, b))
    result.values.fill_(7)
    assert torch.equal(lhs.to_dense(), a) and torch.equal(rhs.to_dense(), b)


@pytest.mark.parametrize(("ours", "dense"), OPERATIONS)
@pytest.mark.parametrize("side", [0, 1])
@quickly
@given(row_sets, row_sets)
@example(set(), set())
@example(set(), EVERY)
@example(EVERY, EVERY)
@example({2, 11}, EVERY)
@example({2, 11}, set())
def test_in_place_equals_the_dense_result(device, ours, dense, side, part, more):
    sides = [matrix(part, device), matrix(part, device)]
    sides[side] = matrix(part | more, device)
    (lhs, a), (rhs, b) = sides
    out = sides[side][0]
    memory = out.values
    assert ours(lhs, rhs, out=out) is out and out.values is memory
    assert torch.equal(out.to_dense(), dense(a, b))
    assert torch.equal(sides[1 - side][0].to_dense(), sides[1 - side][1])


@pytest.mark.parametrize(("ours", "dense"), OPERATIONS)
@pytest.mark.parametrize("ids", [set(), {1, 4}, EVERY])
def test_an_operand_may_be_both_sides(device, ours, dense, ids):
    both, a = matrix(ids, device)
    assert torch.equal(ours(both, both).to_dense(), dense(a, a))
    assert torch.equal(ours(both, both, out=both).to_dense(), dense(a, a))


@pytest.mark.parametrize(("ours", "dense"), OPERATIONS)
@pytest.mark.parametrize("side", [0, 1])
def test_an_operand_may_view_the_memory_of_the_output(device, ours, dense, side):
    whole, _ = matrix(EVERY, device)
    operands = [RowSparse(torch.arange(2, 8, device=device), whole.values[1:7], ROWS)] * 2
    operands[side] = whole
    expected = dense(*(each.to_dense() for each in operands))
    assert torch.equal(ours(*operands, out=whole).to_dense(), expected)


@pytest.mark.parametrize(
    ("rows", "width", "dtype"),
    [(900, 3, torch.float16), (5, 1100, torch.float64), (17_000, 1, torch.float32)],  # the last: over 128 tiles
)
@pytest.mark.slow
def test_sizes_that_span_several_programs(device, rows, width, dtype):
    (lhs, a), (rhs, b) = (matrix(torch.randperm(rows)[: rows // 2].tolist(), device, rows, width, dtype) for _ in "ab")
    assert torch.equal((lhs - rhs).to_dense(), a - b)
    table = RowSparse.from_dense(a.clone())
    table += rhs
    assert torch.equal(table.values, a + b)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_compiled_kernels_are_reused_only_where_they_fit(dtype):
    for count, offset in [(16, 0), (1, 0), (300_001, 0), (777, 1), (16, 0)]:
        sides = []
        for _ in "ab":
            ids = torch.randperm(2 * count + 1, device="cuda")[: count + offset].sort().values[offset:]
            values = torch.randn(count * 8 + offset, device="cuda", dtype=dtype)[offset:].view(count, 8)
            sides.append(RowSparse(ids, values, 2 * count + 1))
        lhs, rhs = sides
        ids, values = row_sparse_plain.merge(lhs.ids, lhs.values, rhs.ids, rhs.values, 1)
        result = lhs + rhs
        assert torch.equal(result.ids, ids) and torch.equal(result.values, values)


def test_it_takes_the_gradient_of_a_sparse_embedding():
    tokens, weights = torch.tensor([[4, 0, 4], [9, 4, 0]]), torch.randn(2, 3, 6, dtype=torch.float64)
    gradients = []
    for sparse in (True, False):
        embedding = torch.nn.Embedding(ROWS, 6, sparse=sparse, dtype=torch.float64)
        embedding(tokens).backward(weights)
        gradients.append(embedding.weight.grad)
    gradient = RowSparse.from_sparse_coo(gradients[0])
    assert gradient.ids.tolist() == [0, 4, 9]
    torch.testing.assert_close(gradient.to_dense(), gradients[1])
    torch.testing.assert_close(gradient.to_sparse_coo().to_dense(), gradients[1])


@pytest.mark.parametrize("sparse_dim", [1, 2])
@pytest.mark.parametrize("ids", [set(), {0, 7}])
def test_either_coo_form_converts(sparse_dim, ids):
    _, dense = matrix(ids)
    converted = RowSparse.from_sparse_coo(dense.to_sparse(sparse_dim))
    assert converted.ids.tolist() == sorted(ids) and torch.equal(converted.to_dense(), dense)


def test_from_dense_updates_a_parameter():
    parameter = torch.nn.Parameter(torch.ones(ROWS, 5))
    table, (step, dense) = RowSparse.from_dense(parameter), matrix({3})
    table -= step
    assert torch.equal(parameter, 1 - dense)
    with pytest.raises(ValueError, match="contiguous"):
        RowSparse.from_dense(parameter.T)


@pytest.mark.parametrize("ids", [[1, 0], [2, 2], [-1, 0], [0, ROWS]])
def test_bad_ids_are_refused(ids):
    with pytest.raises(ValueError, match="sorted, unique"):
        RowSparse(torch.tensor(ids), torch.ones(2, 3), ROWS)


@pytest.mark.parametrize("held", [set(), {1}, {0, 1, 2}, {1, 5}])
def test_in_place_is_refused_before_any_change_when_a_row_is_missing(held):
    (out, before), (other, _) = matrix(held), matrix({1, 9})
    with pytest.raises(ValueError, match="lacks some rows"):
        subtract(other, out, out=out)
    assert torch.equal(out.to_dense(), before)


@pytest.mark.parametrize("change", [{"rows": 20}, {"width": 4}, {"dtype": torch.float64}])
def test_unlike_operands_are_refused(change):
    with pytest.raises(ValueError, match="differ"):
        add(matrix({1})[0], matrix({1}, **change)[0])
