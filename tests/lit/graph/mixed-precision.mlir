// RUN: quadrel-opt --precision=bf16 --graph-lower-precision %s | FileCheck %s

!t = tensor<8x8xf32>
!row = tensor<1x8xf32>

// The weight is cast once. Its gradient comes from halves, and the update is f32.
// CHECK-LABEL: @an_update_stays_f32
// CHECK: %[[W:.*]] = graph.map convert %arg1 {{.*}} -> tensor<8x8xbf16>
// CHECK-NOT: graph.map convert %arg1
// CHECK: %[[Y:.*]] = graph.contract {{.*}}, %[[W]]
// CHECK: graph.map tanh %[[Y]] : tensor<8x8xbf16>
// CHECK: %[[G:.*]] = graph.contract {{.*}} -> tensor<8x8xbf16>
// CHECK-NEXT: %[[WIDE:.*]] = graph.map convert %[[G]] {{.*}} -> tensor<8x8xf32>
// CHECK-NEXT: graph.map sub %arg1, %[[WIDE]] : tensor<8x8xf32>
func.func @an_update_stays_f32(%x: !t, %w: !t) -> (!t {graph.overwrites = 1})
    attributes {graph.training} {
  %0 = graph.contract %x, %w : (!t, !t) -> !t
  %1 = graph.map tanh %0 : !t
  %2 = graph.contract %1, %w : (!t, !t) -> !t
  %3 = graph.map sub %w, %2 : !t
  return %3 : !t
}

// CHECK-LABEL: @a_statistic_is_never_rounded
// CHECK: graph.reduce mean {{.*}} -> tensor<1x8xf32>
// CHECK-NEXT: graph.broadcast {{.*}} -> tensor<8x8xf32>
// CHECK-NEXT: graph.map sub {{.*}} : tensor<8x8xf32>
// CHECK-NEXT: graph.map exp {{.*}} : tensor<8x8xf32>
// CHECK-NEXT: graph.map convert {{.*}} -> tensor<8x8xbf16>
func.func @a_statistic_is_never_rounded(%x: !t) -> !t attributes {graph.training} {
  %0 = graph.contract %x, %x : (!t, !t) -> !t
  %1 = graph.reduce mean %0 {axes = array<i64: 0>} : (!t) -> !row
  %2 = graph.broadcast %1 : (!row) -> !t
  %3 = graph.map sub %0, %2 : !t
  %4 = graph.map exp %3 : !t
  return %4 : !t
}
