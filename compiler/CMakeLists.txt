quadrel_library(kernel FOLDERS kernel USES quadrel_lib)
quadrel_library(shard FOLDERS shard USES quadrel_kernel)
quadrel_library(training_compiler FOLDERS training USES quadrel_shard)

foreach(folder mlir graph tile cuda)
  add_subdirectory(${folder})
endforeach()
