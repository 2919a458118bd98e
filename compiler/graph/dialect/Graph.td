// The dataflow layer as MLIR. An op that has a namesake in lib/ir/Primitives.hpp means what that
// one means.

include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Graph_Dialect : Dialect {
  let name = "graph";
  let summary = "Pure tensor values of static shapes";
  let cppNamespace = "::quadrel::compiler::graph";
  let extraClassDeclaration = [{
    /// The index by which `graph.weight` refers to a weight.
    int64_t addWeight(const std::shared_ptr<const ir::Weight> &weight);
    /// Null in parsed text, which comes with no weights.
    std::shared_ptr<const ir::Weight> weight(int64_t index) const;

  private:
    std::vector<std::shared_ptr<const ir::Weight>> weights_;
    llvm::DenseMap<const ir::Weight *, int64_t> indices_;
  }];
}

// Attributes that read and write as the primitives' own C++ types.

class Graph_Integer<string type>
    : TypedSignlessIntegerAttrBase<I64, type, "64-bit integer attribute"> {
  let constBuilderCall = "$_builder.getI64IntegerAttr(static_cast<int64_t>($0))";
  let convertFromStorage = "static_cast<" # type # ">($_self.getInt())";
}
def Graph_Int : Graph_Integer<"int64_t">;
def Graph_Pointwise : Graph_Integer<"::quadrel::ir::Pointwise">;
def Graph_Combine : Graph_Integer<"::quadrel::ir::Combine">;
def Graph_Real : FloatAttrBase<F64, "64-bit float attribute"> {
  let returnType = "double";
  let convertFromStorage = "$_self.getValueAsDouble()";
}
def Graph_Scalar
    : Attr<CPred<"::llvm::isa<::mlir::IntegerAttr, ::mlir::FloatAttr>($_self)">, "a number"> {
  let storageType = "::mlir::Attribute";
  let returnType = storageType;
  let convertFromStorage = "$_self";
}
defvar Graph_Axes = DenseI64ArrayAttr;
defvar Graph_Window = (ins Graph_Axes:$sizes, Graph_Axes:$strides, Graph_Axes:$dilations,
                           Graph_Axes:$low, Graph_Axes:$high);
defvar Graph_Tensor = AnyStaticShapeTensor;

def Graph_ShapeRule : NativeOpTrait<"ShapeRule"> {
  let cppNamespace = "::quadrel::compiler::graph";
}

class Graph_Value<string mnemonic, dag args, string format>
    : Op<Graph_Dialect, mnemonic, [Pure, Graph_ShapeRule]> {
  let arguments = args;
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = format;
}

class Graph_Primitive<string mnemonic, dag args, string prefix = "">
    : Graph_Value<mnemonic, args,
                  prefix # " operands attr-dict `:` functional-type(operands, results)">;

class Graph_Unary<string mnemonic, dag attributes = (ins)>
    : Graph_Primitive<mnemonic, !con((ins Graph_Tensor:$input), attributes)>;

class Graph_Combining<string mnemonic, dag attributes, dag inputs = (ins Graph_Tensor:$input)>
    : Graph_Primitive<mnemonic, !con(inputs, (ins Graph_Combine:$combine), attributes),
                      "custom<Combine>($combine)">;

// Constants.

def WeightOp : Graph_Value<"weight", (ins Graph_Int:$index), "$index attr-dict `:` type($result)"> {
  let summary = "A constant whose bytes stay in the dialect's table of weights";
}
def LiteralOp
    : Graph_Value<"literal", (ins Graph_Scalar:$value), "`(` $value `)` attr-dict `:` type($result)"> {
  let summary = "One number, in every element";
}
def IotaOp : Graph_Value<"iota", (ins), "attr-dict `:` type($result)">;

// Views.

def ReshapeOp : Graph_Unary<"reshape">;
def TransposeOp : Graph_Unary<"transpose", (ins Graph_Axes:$permutation)>;
def BroadcastOp : Graph_Unary<"broadcast">;
def SliceOp : Graph_Unary<"slice", (ins Graph_Axes:$starts, Graph_Axes:$steps)>;

// Pointwise work.

def MapOp : Graph_Value<"map", (ins Variadic<Graph_Tensor>:$inputs, Graph_Pointwise:$kind), [{
  custom<Pointwise>($kind) $inputs attr-dict `:`
  custom<MapTypes>(ref($inputs), type($inputs), type($result))
}]>;
def CopyOp : Graph_Unary<"copy"> {
  let summary = "Its operand, in a dense buffer of its own";
}

// Anchors.

def PadOp : Graph_Unary<"pad", (ins Graph_Axes:$low, Graph_Axes:$high, Graph_Scalar:$value)>;
def ConcatOp : Graph_Primitive<"concat", (ins Variadic<Graph_Tensor>:$inputs, Graph_Int:$axis)>;
def GatherOp
    : Graph_Primitive<"gather", (ins Graph_Tensor:$data, Graph_Tensor:$indices, Graph_Int:$axis)>;
def ScatterOp : Graph_Combining<"scatter", (ins Graph_Int:$axis),
    (ins Graph_Tensor:$data, Graph_Tensor:$indices, Graph_Tensor:$updates)>;
def ReduceOp : Graph_Combining<"reduce", (ins Graph_Axes:$axes)>;
def ArgReduceOp : Graph_Combining<"arg_reduce", (ins Graph_Int:$axis, UnitAttr:$last)>;
def ScanOp : Graph_Combining<"scan", (ins Graph_Int:$axis)>;
def SortOp : Graph_Unary<"sort", (ins Graph_Int:$axis, UnitAttr:$descending)>;
def ContractOp : Graph_Primitive<"contract", (ins Graph_Tensor:$lhs, Graph_Tensor:$rhs)>;
def PackedContractOp : Graph_Primitive<"packed_contract",
    (ins Graph_Tensor:$lhs, Graph_Tensor:$codes, Graph_Tensor:$scales, Graph_Tensor:$zeros,
         Graph_Int:$bits)>;
def GatherContractOp : Graph_Primitive<"gather_contract",
    (ins Graph_Tensor:$lhs, Graph_Tensor:$matrices, Graph_Tensor:$indices)>;
defvar Graph_Convolution = !con(Graph_Window, (ins Graph_Int:$groups));
def ConvolveOp : Graph_Primitive<"convolve",
    !con((ins Graph_Tensor:$input, Graph_Tensor:$weights), Graph_Convolution)>;
def PoolOp : Graph_Combining<"pool", Graph_Window>;
def SoftmaxOp : Graph_Unary<"softmax">;
defvar Graph_Norm = (ins Graph_Real:$epsilon, UnitAttr:$centred);
def NormOp : Graph_Unary<"norm", Graph_Norm>;
defvar Graph_Heads = (ins Graph_Tensor:$query, Graph_Tensor:$key, Graph_Tensor:$value);
defvar Graph_Attention = (ins Graph_Real:$scale, UnitAttr:$causal, UnitAttr:$zeroMaskedRows,
    UnitAttr:$zeroNaNRows,
    DefaultValuedOptionalAttr<Graph_Real, "::quadrel::ir::Attention().fill">:$fill,
    UnitAttr:$addsFill);
def AttentionOp : Graph_Primitive<"attention",
    !con(Graph_Heads, (ins Variadic<Graph_Tensor>:$biasMaskAndLengths), Graph_Attention)>;

defvar Graph_Cotangent = (ins Graph_Tensor:$input, Graph_Tensor:$cotangent);
def WeightGradientOp : Graph_Primitive<"weight_gradient", !con(Graph_Cotangent, Graph_Convolution)>;
def PoolGradientOp : Graph_Combining<"pool_gradient", Graph_Window, Graph_Cotangent>;
def NormGradientOp : Graph_Primitive<"norm_gradient", !con(Graph_Cotangent, Graph_Norm)>;
def AttentionGradientOp : Graph_Primitive<"attention_gradient",
    !con(Graph_Heads, (ins Variadic<Graph_Tensor>:$others), Graph_Attention)>;

// Regions. Each has one block, and may use the values around it.

def YieldOp : Op<Graph_Dialect, "yield", [Pure, Terminator]> {
  let summary = "Gives values of its parent's result types";
  let arguments = (ins Variadic<Graph_Tensor>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
  let hasVerifier = 1;
}

class Graph_Region<string mnemonic> : Op<Graph_Dialect, mnemonic, [Pure]> {
  let results = (outs Variadic<Graph_Tensor>:$values);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "`->` `(` type($values) `)` $body attr-dict";
  let hasVerifier = 1;
}

def IfOp : Graph_Region<"if"> {
  let arguments = (ins 0DTensorOf<[I1]>:$condition);
  let regions = (region SizedRegion<1>:$thenBody, SizedRegion<1>:$elseBody);
  let assemblyFormat = [{
    $condition `:` type($condition) `->` `(` type($values) `)` $thenBody `else` $elseBody attr-dict
  }];
  let hasVerifier = 0;
}
def WhileOp : Graph_Region<"while"> {
  let summary = "Runs its body, whose arguments are the carried values, while the first is true";
  let arguments = (ins Variadic<Graph_Tensor>:$initial, Graph_Int:$assumedTrips);
  let assemblyFormat = "$initial `:` functional-type($initial, $values) $body attr-dict";
}
def PrepareOp : Graph_Region<"prepare"> {
  let summary = "Arithmetic on constants, which runs once, at load";
}
def KernelOp : Graph_Region<"kernel"> {
  let summary = "At most one anchor, and then pointwise work, all of one shape";
}
