// RUN: quadrel-opt --graph-simplify-attention %s | FileCheck %s

!heads = tensor<1x4x1x8xf32>
!bias = tensor<1x1x4x4xf32>
!places = tensor<1x1x4x4xi64>

// The query's 0.5 joins the op's 0.25, and the mask hides exactly the keys after each query.
// CHECK-LABEL: @causal
// CHECK-NEXT: graph.attention %arg0, %arg1, %arg1 {addsFill, causal, fill = -1.0000000150474662E+30 : f64, scale = 1.250000e-01 : f64}
// CHECK-NEXT: return
func.func @causal(%q: !heads, %kv: !heads) -> !heads {
  %iota = graph.iota : tensor<4xi64>
  %row = graph.reshape %iota : (tensor<4xi64>) -> tensor<1x1x1x4xi64>
  %column = graph.reshape %iota : (tensor<4xi64>) -> tensor<1x1x4x1xi64>
  %key = graph.broadcast %row : (tensor<1x1x1x4xi64>) -> !places
  %query = graph.broadcast %column : (tensor<1x1x4x1xi64>) -> !places
  %seen = graph.map le %key, %query : (!places, !places) -> tensor<1x1x4x4xi1>
  %zero = graph.literal(0.0 : f32) : !bias
  %hidden = graph.literal(-1.0e30 : f32) : !bias
  %bias = graph.map select %seen, %zero, %hidden : (tensor<1x1x4x4xi1>, !bias, !bias) -> !bias
  %half = graph.literal(0.5 : f32) : !heads
  %scaled = graph.map mul %q, %half : !heads
  %y = graph.attention %scaled, %kv, %kv, %bias {scale = 0.25} : (!heads, !heads, !heads, !bias) -> !heads
  return %y : !heads
}
