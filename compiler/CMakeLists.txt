quadrel_library(kernel FOLDERS kernel USES quadrel_lib)
quadrel_library(shard FOLDERS shard USES quadrel_kernel)

foreach(folder mlir graph tile cuda vertex mapped)
  add_subdirectory(${folder})
endforeach()
