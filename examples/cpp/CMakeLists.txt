# cmake -S examples/cpp -B out -DQuadrel_DIR=$(quadrel config --cmake-dir) && cmake --build out
cmake_minimum_required(VERSION 3.20)
project(Examples LANGUAGES CXX)

find_package(Quadrel REQUIRED)

function(example name source)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE Quadrel::Quadrel)
endfunction()

example(run_model RunModel.cpp)
example(train Train.cpp)
example(train_model TrainModel.cpp)
example(prefix_sum PrefixSum.cpp)
example(heat Heat.cpp)
example(perceptron Perceptron.cpp)
