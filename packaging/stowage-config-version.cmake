# A release serves requests for itself, and for earlier ones with the same major and minor number.

set(PACKAGE_VERSION @VERSION@)
string(REGEX MATCH "^[0-9]+\\.[0-9]+" _stowage_series "${PACKAGE_VERSION}")
if(PACKAGE_FIND_VERSION VERSION_LESS_EQUAL PACKAGE_VERSION AND
   PACKAGE_FIND_VERSION VERSION_GREATER_EQUAL _stowage_series)
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
if(PACKAGE_FIND_VERSION VERSION_EQUAL PACKAGE_VERSION)
  set(PACKAGE_VERSION_EXACT TRUE)
endif()
