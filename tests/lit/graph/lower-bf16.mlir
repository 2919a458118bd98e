// RUN: quadrel-opt --precision=f16 --prefers-f16 --graph-lower-precision --graph-simplify %s | FileCheck %s
// RUN: quadrel-opt --precision=f16 --graph-lower-precision %s | FileCheck %s --check-prefix=NATIVE

// NATIVE-NOT: xf16

!t = tensor<8x8xbf16>

// CHECK-LABEL: @casts_only_at_the_ends
// CHECK-NEXT: %[[X:.*]] = graph.map convert %arg0 {{.*}} -> tensor<8x8xf16>
// CHECK-NEXT: %[[PRODUCT:.*]] = graph.contract %[[X]], %[[X]]
// CHECK-NEXT: %[[RELU:.*]] = graph.map relu %[[PRODUCT]] : tensor<8x8xf16>
// CHECK-NEXT: graph.map convert %[[RELU]] {{.*}} -> tensor<8x8xbf16>
func.func @casts_only_at_the_ends(%x: !t) -> !t {
  %0 = graph.contract %x, %x : (!t, !t) -> !t
  %1 = graph.map relu %0 : !t
  return %1 : !t
}

// CHECK-LABEL: @a_huge_constant_needs_f32
// CHECK: graph.map mul {{.*}} : tensor<8x8xf32>
func.func @a_huge_constant_needs_f32(%x: !t) -> !t {
  %huge = graph.literal(0x7000 : bf16) : !t
  %0 = graph.map mul %x, %huge : !t
  return %0 : !t
}

// CHECK-LABEL: @a_cache_stays_as_it_is_stored
// CHECK: graph.scatter replace %arg0
func.func @a_cache_stays_as_it_is_stored(%cache: !t, %at: tensor<1x8xi32>, %x: tensor<1x8xbf16>) -> !t {
  %0 = graph.map tanh %x : tensor<1x8xbf16>
  %1 = graph.scatter replace %cache, %at, %0 {axis = 0} : (!t, tensor<1x8xi32>, tensor<1x8xbf16>) -> !t
  return %1 : !t
}
