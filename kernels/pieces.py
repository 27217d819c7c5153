"""Device functions that the kernels share."""

import triton
import triton.language as tl

from goodfast.kernels import toolchain

INTERPRETED = tl.constexpr(toolchain.INTERPRETED)
INF = tl.constexpr(float("inf"))
NORM_EPSILON = tl.constexpr(1e-5)
GELU_LINEAR = tl.constexpr(0.7978845608028654)  # √(2/π)
GELU_CUBIC = tl.constexpr(0.044715 * 0.7978845608028654)


@triton.jit
def locate(X, stride, row, live, column, WIDTH: tl.constexpr):
    """Pointers to a tile of X, and the mask of its live rows and its columns below WIDTH."""
    # `launch.rows` makes the stride a multiple of gcd(WIDTH, 8). Knowing it, the compiler widens the loads.
    UNIT: tl.constexpr = (WIDTH | 8) & -(WIDTH | 8)
    offset = row.to(tl.int64) * (stride // UNIT * UNIT)
    return X + offset[:, None] + column[None, :], live[:, None] & (column < WIDTH)[None, :]


@triton.jit
def load_rows(X, stride, row, live, column, WIDTH: tl.constexpr):
    """A float32 tile, zero outside its mask."""
    pointers, mask = locate(X, stride, row, live, column, WIDTH)
    return tl.load(pointers, mask, 0.0).to(tl.float32)


@triton.jit
def store_rows(X, stride, row, live, column, WIDTH: tl.constexpr, x):
    """Store a tile in X's dtype, inside the mask of `locate`."""
    pointers, mask = locate(X, stride, row, live, column, WIDTH)
    tl.store(pointers, x.to(X.dtype.element_ty), mask)


@triton.jit
def add_to_rows(X, stride, row, live, column, WIDTH: tl.constexpr, x):
    """For float32 rows that other programs add to as well."""
    pointers, mask = locate(X, stride, row, live, column, WIDTH)
    tl.atomic_add(pointers, x, mask, sem="relaxed")


@triton.jit
def dot(a, b, total, DTYPE: tl.constexpr):
    """total + a b in float32, from operands rounded to DTYPE. `total` may be None."""
    a, b = a.to(DTYPE), b.to(DTYPE)
    if INTERPRETED:  # it has no bfloat16 arithmetic
        product = tl.dot(a.to(tl.float32), b.to(tl.float32), total)
    elif DTYPE.is_fp32():  # a single TF32 product keeps only three digits
        product = tl.dot(a, b, total, input_precision="tf32x3")
    else:
        product = tl.dot(a, b, total)
    return product


@triton.jit
def finite(x):
    """x with zeros for NaN and infinity, which a weight of zero would not stop."""
    return tl.where(tl.abs(x) < INF, x, 0.0)


@triton.jit
def gelu_gate(x):
    """GELU(x) / x, in the tanh form: (1 + tanh u) / 2 = σ(2u)."""
    return 1 / (1 + tl.exp(-2 * x * (GELU_LINEAR + GELU_CUBIC * x * x)))


@triton.jit
def gelu_slope(x):
    """The derivative of GELU at x."""
    gate = gelu_gate(x)
    return gate + gate * (1 - gate) * 2 * x * (GELU_LINEAR + 3 * GELU_CUBIC * x * x)


@triton.jit
def gelu_of_double(half):
    """GELU(2 · half), from the card's tanh instruction, which is as exact as float16.

    A caller can fold the halving into its weights, which saves a multiplication for every entry.
    """
    u = half * (2 * GELU_LINEAR + 8 * GELU_CUBIC * (half * half))
    if INTERPRETED:
        tanh = 2 / (1 + tl.exp(-2 * u)) - 1
    else:
        tanh = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [u], tl.float32, True, 1)
    return half + half * tanh


@triton.jit
def round_to_bfloat16(x):
    """The nearest bfloat16 to each float32."""
    if INTERPRETED:  # it truncates, so half of the last place is added first
        x = tl.where(tl.abs(x) < INF, (x.to(tl.int32, bitcast=True) + 0x8000).to(tl.float32, bitcast=True), x)
    return x.to(tl.bfloat16)


@triton.jit
def normalise(x, WIDTH: tl.constexpr):
    """LayerNorm of rows that are zero from column WIDTH on, and the reciprocal of their deviation."""
    centred = x - tl.sum(x, 1)[:, None] * (1.0 / WIDTH)
    if x.shape[1] > WIDTH:
        centred = tl.where(tl.arange(0, x.shape[1])[None, :] < WIDTH, centred, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred, 1) * (1.0 / WIDTH) + NORM_EPSILON)[:, None]
    return centred * scale, scale


@triton.jit
def normalise_backward(grad, normal, scale, WIDTH: tl.constexpr):
    """The gradient at `normalise`'s input, from the gradient at its output and its two results."""
    along = tl.sum(grad, 1)[:, None] + normal * tl.sum(grad * normal, 1)[:, None]
    return (grad - along * (1.0 / WIDTH)) * scale
