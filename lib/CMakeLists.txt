quadrel_library(lib FOLDERS . USES fmt::fmt TBB::tbb Eigen3::Eigen nlohmann_json::nlohmann_json)
if(QUADREL_SANITIZE MATCHES thread)
  # oneTBB's inline half would seem to race with its library, which is not instrumented.
  # -fno-sanitize would not suit the precompiled header.
  set(unwatched memory-accesses atomics memintrinsics)
  list(TRANSFORM unwatched REPLACE .+ "-mllvm=-tsan-instrument-\\0=0")
  set_source_files_properties(support/Parallel.cpp PROPERTIES COMPILE_OPTIONS "${unwatched}"
                              COMPILE_DEFINITIONS QUADREL_THREAD_SANITIZER)
endif()
