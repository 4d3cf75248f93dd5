# Each vendor's declarations against its real headers and libraries.
include(cuda.cmake)
include(hip.cmake)
include(ze.cmake)
