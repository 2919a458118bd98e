// The planned program. One op is a whole exchange or a whole compute step, on however many tiles.
// lib/tile/Program.hpp says what each step does.

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let summary = "Buffers cut over tiles, and the supersteps that move and compute them";
  let cppNamespace = "::quadrel::compiler::tiled";
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

def Tile_Layout : AttrDef<Tile_Dialect, "Layout"> {
  let summary = "A tile::Layout";
  let description = [{
    `<[10 by 4 stride 2, 6 by 3] copies 5 stride 6>` cuts [10, 6] into blocks of [4, 3], on five
    times six tiles. An axis may also give `room`, `from`, `to` and `parts`: its Split's extent,
    origin, limit and parts, where they are not those of a plain cut.
  }];
  let mnemonic = "layout";
  let parameters = (ins AttrParameter<"::quadrel::tile::Layout", "",
                                      "const ::quadrel::tile::Layout &">:$value);
  let hasCustomAssemblyFormat = 1;
}

def Tile_View : AttrDef<Tile_Dialect, "View"> {
  let summary = "A View";
  let description = [{
    `<0 + [128 by 64] [12 by 8192, 64 by 1]>` is the offset, then each axis's factors.
  }];
  let mnemonic = "view";
  let parameters = (ins AttrParameter<"::quadrel::compiler::View", "",
                                      "const ::quadrel::compiler::View &">:$value);
  let hasCustomAssemblyFormat = 1;
}

def Tile_Buffer : TypeDef<Tile_Dialect, "Buffer"> {
  let summary = "a buffer";
  let mnemonic = "buffer";
  let parameters = (ins "int64_t":$elementBytes, "LayoutAttr":$layout);
  let assemblyFormat = "`<` $elementBytes `,` $layout `>`";
}

class Tile_Op<string mnemonic, list<Trait> traits = []> : Op<Tile_Dialect, mnemonic, traits>;

// Memory.

def Tile_AllocOp : Tile_Op<"alloc"> {
  let summary = "A temporary. Allocation gives it its offset";
  let arguments = (ins StrAttr:$name, OptionalAttr<I64Attr>:$offset);
  let results = (outs Tile_Buffer:$buffer);
  let assemblyFormat = "$name (`at` $offset^)? attr-dict `:` type($buffer)";
}

def Tile_WeightOp : Tile_Op<"weight"> {
  let summary = "A resident view of a value of the preparation function";
  let arguments = (ins StrAttr:$name, I32Attr:$node, I32Attr:$result, Tile_View:$view,
                       UnitAttr:$pinned);
  let results = (outs Tile_Buffer:$buffer);
  let assemblyFormat = "$name $view attr-dict `:` type($buffer)";
}

def Tile_HomeOp : Tile_Op<"home"> {
  let summary = "A box of a resident or mutable parameter";
  let arguments = (ins StrAttr:$name, I64Attr:$parameter);
  let results = (outs Tile_Buffer:$buffer);
  let assemblyFormat = "$name `of` $parameter attr-dict `:` type($buffer)";
}

def Tile_ReleaseOp : Tile_Op<"release"> {
  let summary = "Marks temporaries as dead after the step before it";
  let arguments = (ins Variadic<Tile_Buffer>:$buffers);
  let assemblyFormat = "$buffers attr-dict `:` type($buffers)";
}

// Steps. `charge` is the entry of the report's ops that pays for one.

class Tile_Step<string mnemonic, dag args> : Tile_Op<mnemonic, [NoTerminator, NoRegionArguments]> {
  let arguments = !con(args, (ins I64Attr:$charge));
  let regions = (region SizedRegion<1>:$body);
}

def Tile_SuperstepOp : Tile_Step<"superstep", (ins Tile_Layout:$grid)> {
  let assemblyFormat = "`for` $charge `on` $grid $body attr-dict";
  let hasRegionVerifier = 1;
}

def Tile_StreamOp : Tile_Step<"stream", (ins UnitAttr:$toHost)> {
  let assemblyFormat = "(`out` $toHost^)? `for` $charge $body attr-dict";
}

def Tile_StartOp : Tile_Step<"start", (ins I64Attr:$number)> {
  let summary = "Queues moves to or from Streaming Memory";
  let assemblyFormat = "$number `for` $charge $body attr-dict";
}

def Tile_WaitOp : Tile_Step<"wait", (ins I64Attr:$number)> {
  let summary = "Waits for the moves of the start with this number";
  let assemblyFormat = "$number `for` $charge $body attr-dict";
}

def Tile_LookupOp : Tile_Step<"lookup", (ins I64Attr:$number, I64Attr:$axis)> {
  let summary = "Sends indices out, and brings in those elements of the remote with this number";
  let assemblyFormat = "$number `along` $axis `for` $charge $body attr-dict";
}

def Tile_UpdateOp : Tile_Step<"update", (ins I64Attr:$number, I64Attr:$axis)> {
  let summary = "Sends out indices, and elements that replace those of the remote with this number";
  let assemblyFormat = "$number `along` $axis `for` $charge $body attr-dict";
}

def Tile_MeetOp : Tile_Step<"meet", (ins I64Attr:$number, StrAttr:$collective)> {
  let summary = "Exchanges messages with the chips that have a meeting of this number";
  let assemblyFormat = "$number $collective `for` $charge $body attr-dict";
}

def Tile_PostOp : Tile_Step<"post", (ins I64Attr:$number)> {
  let summary = "Reserves the buffers that the meeting or the stream so many steps later fills";
  let assemblyFormat = "$number `for` $charge $body attr-dict";
}

def Tile_FinishOp : Tile_Step<"finish", (ins I64Attr:$number)> {
  let summary = "Waits for the meeting or the stream so many steps earlier";
  let assemblyFormat = "$number `for` $charge $body attr-dict";
}

// Chips that take a branch or a loop together give it the same number.
defvar Tile_SharedNumber = DefaultValuedAttr<I64Attr, "0">;

def Tile_IfOp : Tile_Step<"if", (ins Tile_Buffer:$predicate, Tile_SharedNumber:$number)> {
  let regions = (region SizedRegion<1>:$body, SizedRegion<1>:$elseBody);
  let assemblyFormat =
      "$predicate `for` $charge `:` type($predicate) $body `else` $elseBody attr-dict";
}

def Tile_WhileOp : Tile_Step<"while", (ins Tile_Buffer:$predicate, I64Attr:$assumedTrips,
                                           Tile_SharedNumber:$number)> {
  let assemblyFormat =
      "$predicate `assume` $assumedTrips `for` $charge `:` type($predicate) $body attr-dict";
}

// The parts of steps.

def Tile_FillOp : Tile_Op<"fill", [HasParent<"SuperstepOp">]> {
  let arguments = (ins Tile_Buffer:$buffer, I64Attr:$bits);
  let assemblyFormat = "$buffer `with` $bits attr-dict `:` type($buffer)";
}

def Tile_ExchangeOp : Tile_Op<"exchange", [HasParent<"SuperstepOp">]> {
  let summary = "Brings a view of what `from` holds into `to`, with its first element at `origin`";
  let arguments = (ins Tile_Buffer:$from, Tile_Buffer:$to, Tile_View:$view,
                       OptionalAttr<DenseI64ArrayAttr>:$origin);
  let assemblyFormat = "$from `as` $view `to` $to (`at` $origin^)? attr-dict `:` type(operands)";
}

def Tile_ComputeOp : Tile_Op<"compute", [HasParent<"SuperstepOp">]> {
  let summary = "A vertex on each tile of the grid. `work` holds the fields of a tile::Work";
  let arguments = (ins Variadic<Tile_Buffer>:$buffers, StrAttr:$name, I32Attr:$codelet,
                       DenseI64ArrayAttr:$ownAxes, DenseI64ArrayAttr:$constants,
                       ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<5>]>:$work);
  let assemblyFormat = [{
    $name $codelet `(` $buffers `)` `own` $ownAxes `state` $constants `work` $work attr-dict
    `:` type($buffers)
  }];
}

def Tile_PortOp : Tile_Op<"port", [HasParent<"StreamOp">]> {
  let summary = "A view of an input that fills the buffer, or an output that is a view of it";
  let arguments = (ins Tile_Buffer:$buffer, I64Attr:$port, Tile_View:$view);
  let assemblyFormat = "$port `,` $buffer `as` $view attr-dict `:` type($buffer)";
}

def Tile_HoldOp : Tile_Op<"hold", [ParentOneOf<["PostOp", "FinishOp"]>]> {
  let summary = "Keeps buffers for a transfer";
  let arguments = (ins Variadic<Tile_Buffer>:$buffers);
  let assemblyFormat = "$buffers attr-dict `:` type($buffers)";
}

def Tile_MoveOp
    : Tile_Op<"move", [ParentOneOf<["StartOp", "WaitOp", "LookupOp", "UpdateOp", "MeetOp"]>]> {
  let summary = "Fills the buffer with a view of a remote, or if `outgoing` the other way round";
  let arguments = (ins Tile_Buffer:$buffer, I32Attr:$remote, UnitAttr:$outgoing, Tile_View:$view);
  let assemblyFormat = "(`out` $outgoing^)? $remote `,` $buffer `as` $view attr-dict `:` type($buffer)";
}
