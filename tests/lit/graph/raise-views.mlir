// RUN: quadrel-opt --graph-raise-views %s | FileCheck %s

// CHECK-LABEL: @less_work
// CHECK-NEXT: %[[PART:.*]] = graph.slice %arg0
// CHECK-NEXT: graph.map exp %[[PART]] : tensor<3xf32>
// CHECK-NEXT: return
func.func @less_work(%x: tensor<20xf32>) -> tensor<3xf32> {
  %0 = graph.map exp %x : tensor<20xf32>
  %1 = graph.slice %0 {starts = array<i64: 7>, steps = array<i64: 1>} : (tensor<20xf32>) -> tensor<3xf32>
  return %1 : tensor<3xf32>
}

// CHECK-LABEL: @stays_with_its_producer
// CHECK-NEXT: graph.softmax
// CHECK-NEXT: graph.map exp
// CHECK-NEXT: graph.slice
func.func @stays_with_its_producer(%x: tensor<20xf32>) -> tensor<3xf32> {
  %0 = graph.softmax %x : (tensor<20xf32>) -> tensor<20xf32>
  %1 = graph.map exp %0 : tensor<20xf32>
  %2 = graph.slice %1 {starts = array<i64: 7>, steps = array<i64: 1>} : (tensor<20xf32>) -> tensor<3xf32>
  return %2 : tensor<3xf32>
}

// No strided view reshapes this transpose, so each operand would be copied.
// CHECK-LABEL: @one_copy_and_not_two
// CHECK-NEXT: graph.map add %arg0, %arg1
// CHECK-NEXT: graph.transpose
// CHECK-NEXT: graph.reshape
// CHECK-NEXT: graph.map exp
func.func @one_copy_and_not_two(%x: tensor<2x3xf32>, %y: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = graph.map add %x, %y : tensor<2x3xf32>
  %1 = graph.transpose %0 {permutation = array<i64: 1, 0>} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %2 = graph.reshape %1 : (tensor<3x2xf32>) -> tensor<2x3xf32>
  %3 = graph.map exp %2 : tensor<2x3xf32>
  return %3 : tensor<2x3xf32>
}
