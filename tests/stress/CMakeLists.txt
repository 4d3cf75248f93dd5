# The stress test, on every target of the conformance suite.
add_executable(stress director.c fences.c holder.c maps.c model.c owner.c rank.c worker.c)
target_link_libraries(stress PRIVATE conformance_harness)
if(NOT IPCCACHE_SANITIZE)
  target_sources(stress PRIVATE crash.c)
elseif(IPCCACHE_SANITIZE STREQUAL thread)
  # The model's atomics would take most of the time. Its copies and its locks are still seen.
  target_compile_options(stress PRIVATE -fno-sanitize=thread)
endif()

# It finds a hang by itself, and a long run takes as long as was asked for.
ipccache_add_on_every_variant(stress PROPERTIES TIMEOUT 604800)
