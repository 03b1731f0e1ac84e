# What find_package(tunefork) reads: the program tunefork::tune, and the function tunefork_export.
if(NOT TARGET tunefork::tune)
  get_filename_component(tunefork_PROGRAM "${CMAKE_CURRENT_LIST_DIR}/../../../bin/tune" ABSOLUTE)
  add_executable(tunefork::tune IMPORTED GLOBAL)
  set_target_properties(tunefork::tune PROPERTIES IMPORTED_LOCATION "${tunefork_PROGRAM}")
endif()
include("${CMAKE_CURRENT_LIST_DIR}/tunefork-export.cmake")
