// RUN: quadrel-opt --graph-simplify --graph-remove-barriers %s | FileCheck %s

// CHECK-LABEL: @computed_again
// CHECK-NEXT: %[[FIRST:.*]] = graph.softmax %arg0
// CHECK-NEXT: %[[SECOND:.*]] = graph.softmax %arg0
// CHECK-NEXT: graph.map add %[[FIRST]], %[[SECOND]]
func.func @computed_again(%x: tensor<20xf32>) -> tensor<20xf32> {
  %0 = graph.softmax %x : (tensor<20xf32>) -> tensor<20xf32>
  %1 = graph.map barrier %x : tensor<20xf32>
  %2 = graph.softmax %1 : (tensor<20xf32>) -> tensor<20xf32>
  %3 = graph.map add %0, %2 : tensor<20xf32>
  return %3 : tensor<20xf32>
}

// Work on constants runs once, at load, so there is no point in doing it twice.
// CHECK-LABEL: @constants_are_shared
// CHECK: %[[ONLY:.*]] = graph.map neg
// CHECK-NEXT: return %[[ONLY]], %[[ONLY]]
func.func @constants_are_shared() -> (tensor<20xi32>, tensor<20xi32>) {
  %x = graph.iota : tensor<20xi32>
  %0 = graph.map neg %x : tensor<20xi32>
  %1 = graph.map barrier %x : tensor<20xi32>
  %2 = graph.map neg %1 : tensor<20xi32>
  return %0, %2 : tensor<20xi32>, tensor<20xi32>
}
