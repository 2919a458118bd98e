// RUN: quadrel-opt --graph-recognise-attention %s | FileCheck %s

!scores = tensor<2x3x5x7xf32>

// 2 sequences, 3 heads, 5 queries and 7 keys. The op wants tokens before heads.
// CHECK-LABEL: @masked
// CHECK: %[[Q:.*]] = graph.transpose %arg0 {permutation = array<i64: 0, 2, 1, 3>}
// CHECK: %[[K:.*]] = graph.transpose %arg1 {permutation = array<i64: 0, 3, 1, 2>}
// CHECK: %[[V:.*]] = graph.transpose %arg2 {permutation = array<i64: 0, 2, 1, 3>}
// CHECK: graph.attention %[[Q]], %[[K]], %[[V]], %arg3 {scale = 2.500000e-01 : f64} {{.*}} -> tensor<2x5x3x4xf32>
// CHECK-NOT: graph.contract
func.func @masked(%q: tensor<2x3x5x16xf32>, %k: tensor<2x3x16x7xf32>, %v: tensor<2x3x7x4xf32>, %mask: !scores) -> tensor<2x3x5x4xf32> {
  %0 = graph.contract %q, %k : (tensor<2x3x5x16xf32>, tensor<2x3x16x7xf32>) -> !scores
  %four = graph.literal(4.0 : f32) : !scores
  %1 = graph.map div %0, %four : !scores
  %2 = graph.map add %mask, %1 : !scores
  %3 = graph.softmax %2 : (!scores) -> !scores
  %4 = graph.contract %3, %v : (!scores, tensor<2x3x7x4xf32>) -> tensor<2x3x5x4xf32>
  return %4 : tensor<2x3x5x4xf32>
}

// A select becomes the op's mask, and the scale after it doubles the fill.
// CHECK-LABEL: @selected
// CHECK: graph.attention %{{.*}}, %{{.*}}, %{{.*}}, %arg3 {fill = -2.000000e+04 : f64, scale = 2.000000e+00 : f64}
// CHECK-NOT: graph.contract
func.func @selected(%q: tensor<2x3x5x16xf32>, %k: tensor<2x3x16x7xf32>, %v: tensor<2x3x7x4xf32>, %seen: tensor<2x3x5x7xi1>) -> tensor<2x3x5x4xf32> {
  %0 = graph.contract %q, %k : (tensor<2x3x5x16xf32>, tensor<2x3x16x7xf32>) -> !scores
  %fill = graph.literal(-1.0e4 : f32) : !scores
  %two = graph.literal(2.0 : f32) : !scores
  %1 = graph.map select %seen, %0, %fill : (tensor<2x3x5x7xi1>, !scores, !scores) -> !scores
  %2 = graph.map mul %1, %two : !scores
  %3 = graph.softmax %2 : (!scores) -> !scores
  %4 = graph.contract %3, %v : (!scores, tensor<2x3x7x4xf32>) -> tensor<2x3x5x4xf32>
  return %4 : tensor<2x3x5x4xf32>
}

// Only the first max(n, 1) keys count, so that becomes each sample's length.
// CHECK-LABEL: @prefix
// CHECK: %[[N:.*]] = graph.map max %arg3
// CHECK: %[[LENGTHS:.*]] = graph.broadcast %[[N]] : (tensor<1xi32>) -> tensor<2xi32>
// CHECK: graph.attention %{{.*}}, %{{.*}}, %{{.*}}, %[[LENGTHS]] {scale = 1.000000e+00 : f64}
// CHECK-NOT: graph.contract
func.func @prefix(%q: tensor<2x3x5x16xf32>, %k: tensor<2x3x16x7xf32>, %v: tensor<2x3x7x4xf32>, %n: tensor<1xi32>) -> tensor<2x3x5x4xf32> {
  %one = graph.literal(1 : i32) : tensor<1xi32>
  %length = graph.map max %n, %one : tensor<1xi32>
  %ends = graph.broadcast %length : (tensor<1xi32>) -> tensor<7xi32>
  %keys = graph.iota : tensor<7xi32>
  %flags = graph.map lt %keys, %ends : (tensor<7xi32>, tensor<7xi32>) -> tensor<7xi1>
  %row = graph.reshape %flags : (tensor<7xi1>) -> tensor<1x1x1x7xi1>
  %valid = graph.broadcast %row : (tensor<1x1x1x7xi1>) -> tensor<2x3x5x7xi1>
  %lowest = graph.literal(0xFF800000 : f32) : !scores
  %zero = graph.literal(0.0 : f32) : !scores
  %0 = graph.contract %q, %k : (tensor<2x3x5x16xf32>, tensor<2x3x16x7xf32>) -> !scores
  %1 = graph.map select %valid, %0, %lowest : (tensor<2x3x5x7xi1>, !scores, !scores) -> !scores
  %2 = graph.softmax %1 : (!scores) -> !scores
  %3 = graph.map select %valid, %2, %zero : (tensor<2x3x5x7xi1>, !scores, !scores) -> !scores
  %4 = graph.contract %3, %v : (!scores, tensor<2x3x7x4xf32>) -> tensor<2x3x5x4xf32>
  return %4 : tensor<2x3x5x4xf32>
}

// Rows that change their batch between the matmuls meet other values than their keys'.
// CHECK-LABEL: @rows_cross_batches
// CHECK-NOT: graph.attention
func.func @rows_cross_batches(%q: tensor<3x3x16xf32>, %k: tensor<3x16x7xf32>, %v: tensor<3x7x4xf32>) -> tensor<3x3x4xf32> {
  %0 = graph.contract %q, %k : (tensor<3x3x16xf32>, tensor<3x16x7xf32>) -> tensor<3x3x7xf32>
  %1 = graph.softmax %0 : (tensor<3x3x7xf32>) -> tensor<3x3x7xf32>
  %2 = graph.transpose %1 {permutation = array<i64: 1, 0, 2>} : (tensor<3x3x7xf32>) -> tensor<3x3x7xf32>
  %3 = graph.contract %2, %v : (tensor<3x3x7xf32>, tensor<3x7x4xf32>) -> tensor<3x3x4xf32>
  return %3 : tensor<3x3x4xf32>
}
