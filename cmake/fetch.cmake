# Fetches a dependency's source at a pinned release, or says what to install in its place.
include(FetchContent)

set(TILEWRIGHT_ARCHIVES ${PROJECT_BINARY_DIR}/archives CACHE PATH
    "Where the archives of missing dependencies are looked for, and downloaded to")

# Sets <name>_SOURCE_DIR to the unpacked source, and adds nothing to the build. `advice` names the
# packages that make fetching needless.
function(tilewright_fetch name url sha256 advice)
  cmake_path(GET url FILENAME release)
  set(archive ${TILEWRIGHT_ARCHIVES}/${name}-${release})
  string(TOUPPER ${name} upper_name)
  if(NOT FETCHCONTENT_SOURCE_DIR_${upper_name})
    if(NOT EXISTS ${archive})
      # FetchContent could download it too, but its failure is a page of build output.
      message(STATUS "${name} isn't installed, or is too old: fetching ${url}")
      file(DOWNLOAD ${url} ${archive}.partial STATUS status TLS_VERIFY ON INACTIVITY_TIMEOUT 60)
      list(POP_FRONT status failed)
      if(failed)
        file(REMOVE ${archive}.partial)
        message(FATAL_ERROR
          "${name} isn't installed, or is too old, and downloading it failed: ${status}\n"
          "Install ${advice}, and name its prefix in CMAKE_PREFIX_PATH. Or save ${url} as "
          "FOLDER/${name}-${release}, and pass -DTILEWRIGHT_ARCHIVES=FOLDER (to pip, in CMAKE_ARGS).")
      endif()
      file(RENAME ${archive}.partial ${archive})
    endif()
    file(SHA256 ${archive} found)
    if(NOT found STREQUAL sha256)
      message(FATAL_ERROR
        "${archive} isn't the pinned release: its SHA-256 is ${found}, not ${sha256}.\n"
        "Delete it and try again, or install ${advice}.")
    endif()
  endif()
  FetchContent_Declare(${name} URL ${archive} URL_HASH SHA256=${sha256} SOURCE_SUBDIR no-such-folder)
  FetchContent_MakeAvailable(${name})
  FetchContent_GetProperties(${name} SOURCE_DIR source)
  set(${name}_SOURCE_DIR ${source} PARENT_SCOPE)
endfunction()

# A library that find_package knows. The arguments after `advice` are find_package's.
macro(tilewright_depend name url sha256 advice)
  find_package(${name} ${ARGN} CONFIG QUIET)
  FetchContent_GetProperties(${name})  # A project around this one may have fetched it.
  string(TOLOWER ${name} lower_name)
  if(NOT ${name}_FOUND AND NOT ${lower_name}_POPULATED)
    tilewright_fetch(${name} ${url} ${sha256} "${advice}")
    # Builds only the targets that we link, and installs none of them.
    add_subdirectory(${${name}_SOURCE_DIR} ${PROJECT_BINARY_DIR}/${name} EXCLUDE_FROM_ALL SYSTEM)
  endif()
endmacro()

# A library of only headers. Sets <NAME>_INCLUDE_DIR to a folder whose `header` has the text
# `feature`, which releases that are too old lack.
function(tilewright_depend_on_headers name url sha256 advice header feature)
  string(TOUPPER ${name}_INCLUDE_DIR folder)
  find_path(${folder} ${header})
  set(matches "")
  if(${folder})
    file(STRINGS ${${folder}}/${header} matches REGEX ${feature})
  endif()
  if(matches STREQUAL "")
    tilewright_fetch(${name} ${url} ${sha256} "${advice}")
    set(${folder} ${${name}_SOURCE_DIR}/include PARENT_SCOPE)
  endif()
endfunction()
