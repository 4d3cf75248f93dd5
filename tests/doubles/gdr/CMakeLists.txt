add_double(double_gdr gdrapi 2 gdr.c)
target_link_libraries(double_gdr PRIVATE ${CMAKE_DL_LIBS})
