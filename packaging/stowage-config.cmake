# For find_package(stowage), which defines stowage::stowage. The folder may be moved as a whole.

if(NOT TARGET stowage::stowage)
  get_filename_component(_stowage_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(stowage::stowage SHARED IMPORTED)
  set_target_properties(stowage::stowage PROPERTIES
    IMPORTED_LOCATION "${_stowage_prefix}/lib/libstowage.so"
    IMPORTED_SONAME libstowage.so
    INTERFACE_INCLUDE_DIRECTORIES "${_stowage_prefix}/include")
  unset(_stowage_prefix)
endif()
