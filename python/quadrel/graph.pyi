"""Variables and vertices that are mapped to tiles by hand, and programs for them.

It is the C++ graph API under Python's names; docs/graph-api.md describes both.
"""

import os
from collections import abc
from typing import Any, Literal, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from quadrel import Report

_Ints: TypeAlias = abc.Sequence[int]
_Operand: TypeAlias = Tensor | float
_Term: TypeAlias = Expr | float
_Connected: TypeAlias = Tensor | abc.Sequence[Tensor] | float
_Programs: TypeAlias = Program | abc.Sequence[Program]
_Key: TypeAlias = int | slice
_Combine: TypeAlias = Literal["add", "mul", "min", "max", "logical_and", "logical_or", "square_add"]
_NonLinearity: TypeAlias = Literal[
    "sigmoid", "hard_sigmoid", "relu", "tanh", "gelu", "gelu_erf", "swish", "softmax"
]

class Type:
    @property
    def dtype(self) -> np.dtype[Any]: ...

BOOL: Type
CHAR: Type
SIGNED_CHAR: Type
UNSIGNED_CHAR: Type
SHORT: Type
UNSIGNED_SHORT: Type
INT: Type
UNSIGNED_INT: Type
LONG: Type
UNSIGNED_LONG: Type
LONGLONG: Type
UNSIGNED_LONGLONG: Type
HALF: Type
FLOAT: Type

class Tensor:
    """A view of elements of variables. No method moves data."""

    @property
    def element_type(self) -> Type: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def num_elements(self) -> int: ...
    def __getitem__(self, key: _Key | tuple[_Key, ...], /) -> Tensor: ...
    def __len__(self) -> int: ...
    def slice(self, begin: int, end: int, dimension: int = 0) -> Tensor: ...
    def sub_sample(self, stride: int, dimension: int, /) -> Tensor: ...
    def reverse(self, dimension: int, /) -> Tensor: ...
    def reshape(self, shape: _Ints, /) -> Tensor: ...
    def flatten(self) -> Tensor: ...
    def expand(self, dimensions: _Ints, /) -> Tensor: ...
    def squeeze(self, dimensions: _Ints, /) -> Tensor: ...
    def broadcast(self, count: int, dimension: int, /) -> Tensor: ...
    def dim_shuffle(self, permutation: _Ints, /) -> Tensor: ...
    def transpose(self) -> Tensor: ...
    def reinterpret(self, type: Type, /) -> Tensor: ...

def concat(tensors: abc.Sequence[Tensor], dimension: int = 0) -> Tensor: ...
def append(first: Tensor, second: Tensor, dimension: int = 0) -> Tensor: ...

class Target:
    @property
    def num_ipus(self) -> int: ...
    @property
    def tiles_per_ipu(self) -> int: ...
    @property
    def num_tiles(self) -> int: ...
    @property
    def num_worker_contexts(self) -> int: ...
    @property
    def bytes_per_tile(self) -> int: ...
    @property
    def tile_clock_frequency(self) -> float: ...

class Device:
    def __init__(
        self, target: str = "ipu2", num_ipus: int | None = None, tiles_per_ipu: int | None = None
    ) -> None: ...
    @property
    def target(self) -> Target: ...

class ComputeSet: ...
class Function: ...
class DataStream: ...
class RemoteBuffer: ...

class FieldRef:
    def __getitem__(self, index: int, /) -> FieldRef: ...

class VertexRef:
    def __getitem__(self, field: str, /) -> FieldRef: ...

class Graph:
    def __init__(self, device: Device, replicas: int = 1) -> None: ...
    @property
    def target(self) -> Target: ...
    @property
    def replication_factor(self) -> int: ...
    def create_virtual_graph(self, lower_tile: int, upper_tile: int, /) -> Graph: ...
    def add_variable(
        self, type: Type, shape: _Ints, name: str = "", linear: bool = False
    ) -> Tensor: ...
    def add_constant(
        self, type: Type, shape: _Ints, values: ArrayLike, name: str = ""
    ) -> Tensor: ...
    def add_replication_index_constant(self, name: str = "") -> Tensor: ...
    def clone(self, tensor: Tensor, name: str = "") -> Tensor: ...
    def set_initial_value(self, place: Tensor | FieldRef, values: ArrayLike, /) -> None: ...
    @overload
    def set_tile_mapping(self, what: Tensor | VertexRef, tile: int, /) -> None: ...
    @overload
    def set_tile_mapping(
        self, tensor: Tensor, mapping: abc.Sequence[abc.Sequence[tuple[int, int]]], /
    ) -> None: ...
    def get_tile_mapping(self, tensor: Tensor, /) -> list[list[tuple[int, int]]]: ...
    def map_linearly(self, tensor: Tensor, /) -> None: ...
    def add_codelets(self, path: str | os.PathLike[str], flags: str = "") -> None: ...
    def add_codelets_source(self, text: str, flags: str = "") -> None: ...
    def add_compute_set(self, name: str = "") -> ComputeSet: ...
    def add_vertex(
        self, compute_set: ComputeSet, type: str, /, **fields: _Connected
    ) -> VertexRef: ...
    def connect(self, field: FieldRef, to: _Connected, /) -> None: ...
    def set_field_size(self, field: FieldRef, size: int, /) -> None: ...
    def set_perf_estimate(self, vertex: VertexRef, cycles: int, flops: int = 0) -> None: ...
    def add_function(self, body: Program, /) -> Function: ...
    def add_host_to_device_fifo(
        self, handle: str, type: Type, elements: int, broadcast: bool = False
    ) -> DataStream: ...
    def add_device_to_host_fifo(self, handle: str, type: Type, elements: int) -> DataStream: ...
    def add_remote_buffer(
        self, handle: str, type: Type, elements: int, repeats: int = 1
    ) -> RemoteBuffer: ...
    def create_host_read(self, handle: str, tensor: Tensor, /) -> None: ...
    def create_host_write(self, handle: str, tensor: Tensor, /) -> None: ...

class Program: ...

class Sequence(Program):
    def __init__(self, programs: abc.Sequence[Program] = ()) -> None: ...
    def add(self, program: Program, /) -> None: ...

class Copy(Program):
    @overload
    def __init__(self, source: Tensor, to: Tensor | DataStream | RemoteBuffer, /) -> None: ...
    @overload
    def __init__(self, source: DataStream | RemoteBuffer, to: Tensor, /) -> None: ...
    @overload
    def __init__(self, source: RemoteBuffer, to: Tensor, rows: Tensor, /) -> None: ...
    @overload
    def __init__(self, source: Tensor, to: RemoteBuffer, rows: Tensor, /) -> None: ...

class CrossReplicaCopy(Program):
    def __init__(self, source: Tensor, to: Tensor, receivers: dict[int, int], /) -> None: ...

class Execute(Program):
    def __init__(self, compute_set: ComputeSet, /) -> None: ...

class Repeat(Program):
    def __init__(self, count: int, body: Program, /) -> None: ...

class RepeatWhileTrue(Program):
    def __init__(self, test: Program, predicate: Tensor, body: Program, /) -> None: ...

class If(Program):
    def __init__(self, predicate: Tensor, then: Program, otherwise: Program = ...) -> None: ...

class Switch(Program):
    def __init__(
        self, control: Tensor, cases: abc.Mapping[int, Program], otherwise: Program = ...
    ) -> None: ...

class Call(Program):
    def __init__(self, function: Function, /) -> None: ...

class PrintTensor(Program):
    def __init__(self, title: str, tensor: Tensor, /) -> None: ...

class Abort(Program):
    def __init__(self, message: str, /) -> None: ...

def cycle_count(graph: Graph, program: Sequence, tile: int, /) -> Tensor: ...

class Engine:
    def __init__(
        self, graph: Graph, programs: _Programs, options: dict[str, str] = ...
    ) -> None: ...
    def load(self, device: Device, /) -> None: ...
    def run(self, program: int = 0) -> None: ...
    def connect_stream(self, handle: str, buffer: NDArray[Any]) -> None:
        """The array is used in place, so it must be dense and of the stream's type."""

    def connect_stream_to_callback(
        self, handle: str, callback: abc.Callable[..., ArrayLike | None], /
    ) -> None:
        """For each copy, the callback returns the elements, or is given them."""

    def write_tensor(self, handle: str, values: ArrayLike, /) -> None: ...
    def read_tensor(self, handle: str, /) -> NDArray[Any]:
        """With several replicas, they are its first dimension."""

    def copy_to_remote_buffer(
        self, values: ArrayLike, handle: str, row: int, replica: int = 0
    ) -> None: ...
    def copy_from_remote_buffer(self, handle: str, row: int, replica: int = 0) -> NDArray[Any]: ...
    def report(self) -> Report: ...
    def profile_summary(self, options: dict[str, str] = ...) -> str: ...

def check_graph(graph: Graph, programs: _Programs, /) -> Report: ...

class Expr:
    """Element-wise arithmetic, for `map`. Each function of tensors is also a method of it."""

    def __init__(self, value: float, /) -> None: ...
    def cast(self, type: Type, /) -> Expr: ...
    def clamp(self, low: _Term, high: _Term, /) -> Expr: ...
    def select(self, if_true: _Term, if_false: _Term, /) -> Expr: ...
    def exp(self) -> Expr: ...
    def add(self, other: _Term, /) -> Expr: ...
    def __eq__(self, other: _Term, /) -> Expr: ...  # type: ignore[override]
    def __ne__(self, other: _Term, /) -> Expr: ...  # type: ignore[override]
    abs = asin = bitwise_not = cbrt = ceil = cos = erf = expm1 = floor = gelu_erf = inv = exp
    is_finite = is_inf = is_nan = log = log1p = logical_not = neg = popcount = relu = round = exp
    rsqrt = sigmoid = signum = sin = sqrt = square = tan = tanh = trunc = __neg__ = __invert__ = exp
    atan2 = bitwise_and = bitwise_or = bitwise_xor = bitwise_xnor = div = eq = gteq = gt = add
    lteq = lt = logical_and = logical_or = max = min = mul = neq = pow = rem = shift_left = add
    shift_right = shift_right_sign_extend = sub = __add__ = __radd__ = __sub__ = __rsub__ = add
    __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __pow__ = __rpow__ = __and__ = __rand__ = add
    __or__ = __ror__ = __xor__ = __rxor__ = __lt__ = __le__ = __gt__ = __ge__ = add

def placeholder(index: int, /) -> Expr:
    """One of the tensors that `map` is given, counted from 1."""

def map(
    graph: Graph, expression: Expr, tensors: abc.Sequence[Tensor], program: Sequence, name: str = ""
) -> Tensor: ...
def map_in_place(
    graph: Graph, expression: Expr, tensors: abc.Sequence[Tensor], program: Sequence, name: str = ""
) -> None: ...
def exp(graph: Graph, a: Tensor, program: Sequence, name: str = "") -> Tensor: ...
def exp_in_place(graph: Graph, a: Tensor, program: Sequence, name: str = "") -> None: ...
def add(graph: Graph, a: _Operand, b: _Operand, program: Sequence, name: str = "") -> Tensor: ...
def add_in_place(
    graph: Graph, a: Tensor, b: _Operand, program: Sequence, name: str = ""
) -> None: ...

abs = asin = bitwise_not = cbrt = ceil = cos = erf = expm1 = floor = gelu_erf = inv = exp
is_finite = is_inf = is_nan = log = log1p = logical_not = neg = popcount = relu = round = exp
rsqrt = sigmoid = signum = sin = sqrt = square = tan = tanh = trunc = exp
abs_in_place = asin_in_place = bitwise_not_in_place = cbrt_in_place = ceil_in_place = exp_in_place
cos_in_place = erf_in_place = expm1_in_place = floor_in_place = gelu_erf_in_place = exp_in_place
inv_in_place = is_finite_in_place = is_inf_in_place = is_nan_in_place = log_in_place = exp_in_place
log1p_in_place = logical_not_in_place = neg_in_place = popcount_in_place = exp_in_place
relu_in_place = round_in_place = rsqrt_in_place = sigmoid_in_place = signum_in_place = exp_in_place
sin_in_place = sqrt_in_place = square_in_place = tan_in_place = tanh_in_place = exp_in_place
trunc_in_place = exp_in_place
atan2 = bitwise_and = bitwise_or = bitwise_xor = bitwise_xnor = div = eq = gteq = gt = lteq = add
lt = logical_and = logical_or = max = min = mul = neq = pow = rem = shift_left = shift_right = add
shift_right_sign_extend = sub = add
atan2_in_place = bitwise_and_in_place = bitwise_or_in_place = bitwise_xor_in_place = add_in_place
bitwise_xnor_in_place = div_in_place = eq_in_place = gteq_in_place = gt_in_place = add_in_place
lteq_in_place = lt_in_place = logical_and_in_place = logical_or_in_place = add_in_place
max_in_place = min_in_place = mul_in_place = neq_in_place = pow_in_place = add_in_place
rem_in_place = shift_left_in_place = shift_right_in_place = add_in_place
shift_right_sign_extend_in_place = sub_in_place = add_in_place

def scaled_add_to(
    graph: Graph, a: Tensor, b: Tensor, scale: _Operand, program: Sequence, name: str = ""
) -> None: ...
def cast(graph: Graph, a: Tensor, type: Type, program: Sequence, name: str = "") -> Tensor: ...
def fill(graph: Graph, a: Tensor, value: float, program: Sequence, name: str = "") -> None: ...

zero = exp_in_place
all_true = arg_max = arg_min = softmax = log_softmax = exp

def reduce(
    graph: Graph,
    a: Tensor,
    dimensions: _Ints,
    operation: _Combine | Literal["log_add"],
    program: Sequence,
    name: str = "",
) -> Tensor: ...
def top_k(
    graph: Graph, a: Tensor, k: int, largest: bool, program: Sequence, name: str = ""
) -> tuple[Tensor, Tensor]:
    """The values, the best first, and their indices."""

def sort(graph: Graph, a: Tensor, dimension: int, program: Sequence, name: str = "") -> Tensor: ...
def dynamic_slice(
    graph: Graph,
    a: Tensor,
    offsets: Tensor,
    dimensions: _Ints,
    sizes: _Ints,
    program: Sequence,
    name: str = "",
) -> Tensor: ...
def dynamic_update(
    graph: Graph,
    a: Tensor,
    update: Tensor,
    offsets: Tensor,
    dimensions: _Ints,
    sizes: _Ints,
    program: Sequence,
    name: str = "",
) -> None: ...
def pad(graph: Graph, a: Tensor, lower: _Ints, upper: _Ints, value: float = 0) -> Tensor: ...
def mat_mul(graph: Graph, a: Tensor, b: Tensor, program: Sequence, name: str = "") -> Tensor:
    """Of two matrices, or of two stacks of them."""

def convolution(
    graph: Graph,
    a: Tensor,
    weights: Tensor,
    stride: _Ints,
    padding: _Ints,
    program: Sequence,
    name: str = "",
) -> Tensor:
    """[batch, channels, field...] by [groups, output channels, input channels, kernel...]."""

def pool(
    graph: Graph,
    kind: Literal["max", "avg", "sum"],
    a: Tensor,
    kernel: _Ints,
    stride: _Ints,
    padding: _Ints,
    program: Sequence,
    name: str = "",
) -> Tensor: ...
def batch_norm(
    graph: Graph,
    a: Tensor,
    gamma: Tensor,
    beta: Tensor,
    eps: float,
    program: Sequence,
    name: str = "",
) -> Tensor: ...
def group_norm(
    graph: Graph,
    a: Tensor,
    gamma: Tensor,
    beta: Tensor,
    groups: int,
    eps: float,
    program: Sequence,
    name: str = "",
) -> Tensor:
    """Neighbouring channels share a group. With one group it is a layer norm."""

def calc_loss(
    graph: Graph,
    kind: Literal["sum_squared", "cross_entropy"],
    outputs: Tensor,
    expected: Tensor,
    program: Sequence,
    name: str = "",
) -> tuple[Tensor, Tensor]:
    """Each row's loss, and the outputs less the one-hot classes."""

def non_linearity(
    graph: Graph, kind: _NonLinearity, a: Tensor, program: Sequence, name: str = ""
) -> Tensor: ...
def non_linearity_input_gradient(
    graph: Graph,
    kind: _NonLinearity,
    a: Tensor,
    gradient: Tensor,
    program: Sequence,
    name: str = "",
) -> Tensor: ...
def set_seed(
    graph: Graph, seed: Tensor, modifier: int, program: Sequence, name: str = ""
) -> None: ...
def uniform(
    graph: Graph,
    seed: Tensor | None,
    modifier: int,
    reference: Tensor,
    type: Type,
    low: float,
    high: float,
    program: Sequence,
    name: str = "",
) -> Tensor: ...
def bernoulli(
    graph: Graph,
    seed: Tensor | None,
    modifier: int,
    reference: Tensor,
    type: Type,
    probability: float,
    program: Sequence,
    name: str = "",
) -> Tensor: ...
def normal(
    graph: Graph,
    seed: Tensor | None,
    modifier: int,
    reference: Tensor,
    type: Type,
    mean: float,
    std_dev: float,
    program: Sequence,
    name: str = "",
) -> Tensor: ...
def truncated_normal(
    graph: Graph,
    seed: Tensor | None,
    modifier: int,
    reference: Tensor,
    type: Type,
    mean: float,
    std_dev: float,
    alpha: float,
    program: Sequence,
    name: str = "",
) -> Tensor: ...
def dropout(
    graph: Graph,
    seed: Tensor | None,
    modifier: int,
    a: Tensor,
    reference: Tensor,
    keep_probability: float,
    scale: float,
    program: Sequence,
    name: str = "",
) -> Tensor: ...

class CommGroup:
    def __init__(
        self, kind: Literal["all", "consecutive", "orthogonal"] = "all", size: int = 0
    ) -> None: ...

def all_reduce(
    graph: Graph,
    a: Tensor,
    operation: _Combine | Literal["mean"],
    program: Sequence,
    group: CommGroup = ...,
    name: str = "",
) -> Tensor: ...
def reduce_to_root(
    graph: Graph,
    a: Tensor,
    operation: _Combine | Literal["mean"],
    root: int,
    program: Sequence,
    group: CommGroup = ...,
    name: str = "",
) -> Tensor: ...
def broadcast(
    graph: Graph, a: Tensor, root: int, program: Sequence, group: CommGroup = ..., name: str = ""
) -> Tensor: ...
def all_gather(
    graph: Graph, a: Tensor, program: Sequence, group: CommGroup = ..., name: str = ""
) -> Tensor: ...

reduce_scatter = all_reduce
all_to_all = all_gather
