// RUN: quadrel-opt --graph-recognise-norms %s | FileCheck %s

!rows = tensor<2x8xf32>
!column = tensor<2x1xf32>

// CHECK-LABEL: @layer_norm
// CHECK-NEXT: graph.norm %arg0 {centred, epsilon = 2.500000e-01 : f64}
// CHECK-NEXT: return
func.func @layer_norm(%x: !rows) -> !rows {
  %mean = graph.reduce mean %x {axes = array<i64: 1>} : (!rows) -> !column
  %means = graph.broadcast %mean : (!column) -> !rows
  %centred = graph.map sub %x, %means : !rows
  %squares = graph.map mul %centred, %centred : !rows
  %variance = graph.reduce mean %squares {axes = array<i64: 1>} : (!rows) -> !column
  %epsilon = graph.literal(0.25 : f32) : !column
  %sum = graph.map add %variance, %epsilon : !column
  %deviation = graph.map sqrt %sum : !column
  %deviations = graph.broadcast %deviation : (!column) -> !rows
  %y = graph.map div %centred, %deviations : !rows
  return %y : !rows
}

// A sum of squares is not their mean.
// CHECK-LABEL: @unit_length
// CHECK-NOT: graph.norm
func.func @unit_length(%x: !rows) -> !rows {
  %squares = graph.map mul %x, %x : !rows
  %sum = graph.reduce sum %squares {axes = array<i64: 1>} : (!rows) -> !column
  %factor = graph.map rsqrt %sum : !column
  %factors = graph.broadcast %factor : (!column) -> !rows
  %y = graph.map mul %x, %factors : !rows
  return %y : !rows
}

// Flax takes the variance from two moments, and multiplies the weight into the factor.
// CHECK-LABEL: @by_moments
// CHECK-NEXT: %[[NORM:.*]] = graph.norm %arg0 {centred
// CHECK-NEXT: graph.map mul %[[NORM]], %arg1
// CHECK-NEXT: return
func.func @by_moments(%x: !rows, %weights: !rows) -> !rows {
  %mean = graph.reduce mean %x {axes = array<i64: 1>} : (!rows) -> !column
  %squares = graph.map mul %x, %x : !rows
  %second = graph.reduce mean %squares {axes = array<i64: 1>} : (!rows) -> !column
  %squared = graph.map mul %mean, %mean : !column
  %difference = graph.map sub %second, %squared : !column
  %variance = graph.map relu %difference : !column
  %factor = graph.map rsqrt %variance : !column
  %factors = graph.broadcast %factor : (!column) -> !rows
  %scaled = graph.map mul %factors, %weights : !rows
  %means = graph.broadcast %mean : (!column) -> !rows
  %centred = graph.map sub %x, %means : !rows
  %y = graph.map mul %centred, %scaled : !rows
  return %y : !rows
}
