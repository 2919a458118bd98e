// RUN: quadrel-opt --precision=f16 --keep-f32='head*' --graph-lower-precision %s | FileCheck %s

!t = tensor<8x8xf32>

// CHECK-LABEL: @casts_only_at_the_ends
// CHECK-NEXT: %[[X:.*]] = graph.map convert %arg0 {{.*}} -> tensor<8x8xf16>
// CHECK-NEXT: %[[PRODUCT:.*]] = graph.contract %[[X]], %[[X]]
// CHECK-NEXT: %[[RELU:.*]] = graph.map relu %[[PRODUCT]] : tensor<8x8xf16>
// CHECK-NEXT: %[[WIDE:.*]] = graph.map convert %[[RELU]] {{.*}} -> tensor<8x8xf32>
// CHECK-NEXT: graph.map tanh %[[WIDE]] : tensor<8x8xf32>
func.func @casts_only_at_the_ends(%x: !t) -> !t {
  %0 = graph.contract %x, %x : (!t, !t) -> !t
  %1 = graph.map relu %0 : !t
  %2 = graph.map tanh %1 : !t loc("head/tanh")
  return %2 : !t
}

// CHECK-LABEL: @a_huge_constant_stays_f32
// CHECK-NOT: f16
func.func @a_huge_constant_stays_f32(%kept: tensor<8x8xi1>, %x: !t) -> !t {
  %hidden = graph.literal(-1.0e30 : f32) : !t
  %0 = graph.map select %kept, %x, %hidden : (tensor<8x8xi1>, !t, !t) -> !t
  return %0 : !t
}

// The floor and its logarithm are f32, and the product after them is a half again.
// CHECK-LABEL: @a_floor_stays_f32
// CHECK: graph.map max {{.*}} : tensor<8x8xf32>
// CHECK-NEXT: graph.map log {{.*}} : tensor<8x8xf32>
// CHECK: graph.contract {{.*}} -> tensor<8x8xf16>
func.func @a_floor_stays_f32(%x: !t) -> !t {
  %floor = graph.literal(1.0e-10 : f32) : !t
  %0 = graph.map max %x, %floor : !t
  %1 = graph.map log %0 : !t
  %2 = graph.contract %1, %1 : (!t, !t) -> !t
  return %2 : !t
}

// F16 has no odd integer above 2048.
// CHECK-LABEL: @indices_stay_exact
// CHECK-NOT: f16
func.func @indices_stay_exact(%x: !t) -> tensor<8x8xi64> {
  %0 = graph.map mul %x, %x : !t
  %1 = graph.map convert %0 : (!t) -> tensor<8x8xi64>
  return %1 : tensor<8x8xi64>
}
