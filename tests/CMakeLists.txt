# One folder for each kind of test.
add_subdirectory(doubles)
add_subdirectory(conformance)
add_subdirectory(vendor_abi)
add_subdirectory(driver)
add_subdirectory(abi)
add_subdirectory(peers)
add_subdirectory(unit)
add_subdirectory(preload)
